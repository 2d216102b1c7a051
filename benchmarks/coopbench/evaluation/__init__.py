"""Evaluation of agents outside training, and statistics over runs."""
