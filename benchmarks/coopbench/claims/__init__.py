"""The papers' claims, each with an experiment and a test. Each module defines one `ClaimGroup`."""
