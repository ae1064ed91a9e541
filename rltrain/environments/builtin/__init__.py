"""The small tasks that ship with rltrain."""
