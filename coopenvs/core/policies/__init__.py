"""Turns any kind of player into the policy of a seat."""
