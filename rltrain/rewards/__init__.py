"""Reward signals, one file each."""
