"""Converting the configs of older ML-Agents releases to the current layout."""
