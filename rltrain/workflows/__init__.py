"""Whole jobs, as the commands and the Python interface offer them."""
