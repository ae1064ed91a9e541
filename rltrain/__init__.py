"""Train reinforcement-learning agents from a YAML file."""
