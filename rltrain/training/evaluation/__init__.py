"""Scoring policies on episodes that they do not learn from, and deciding when to stop."""
