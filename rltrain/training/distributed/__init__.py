"""Rollout workers in other threads, processes or machines, each with a copy of the policy."""
