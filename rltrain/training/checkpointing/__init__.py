"""Saving trainers as checkpoints and models, and restoring them."""
