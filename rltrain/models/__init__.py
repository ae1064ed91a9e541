"""Saved models: opening them, exporting them, and testing whether their weights fit."""
