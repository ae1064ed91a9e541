"""Checks for mistakes in a game, which `diagnose`, `init` and a run's advice share.

A false alarm costs more than a miss, so each check stays silent unless its evidence is strong.
"""
