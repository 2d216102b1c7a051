"""Sterne's (2002) learner for Cellular."""
