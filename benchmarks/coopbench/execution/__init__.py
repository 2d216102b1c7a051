"""Executes a plan: jobs, the workers that run them, and the store of their results."""
