"""Settings, and reading them from any generation of YAML file."""
