"""Every older generation of ML-Agents' files, brought to today's layout."""
