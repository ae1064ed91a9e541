"""Comparing runs in one page. Nothing here imports torch."""
