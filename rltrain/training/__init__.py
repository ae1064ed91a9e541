"""The loop that joins environments, experience and algorithms."""
