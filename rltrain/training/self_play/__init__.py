"""Self-play, in its two schemes: teams learn in turns, as in ML-Agents, or all at once."""
