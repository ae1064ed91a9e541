"""Copies of a Python environment that are stepped in other processes."""
