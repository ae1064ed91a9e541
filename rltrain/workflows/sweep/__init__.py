"""Searching settings: Optuna proposes them, and other processes train and score them."""
