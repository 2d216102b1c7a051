"""Derives unrelated seeds from run indices, since worlds seeded `s` and `s + 1` share streams."""

import numpy as np

PURPOSES = ("run", "tuning", "evaluation", "reference")


def derive_purpose_seed(purpose: str, index: int) -> int:
    """Return a seed below 2**31, the range that every library accepts."""
    return int(np.random.SeedSequence([PURPOSES.index(purpose), index]).generate_state(1)[0] >> 1)
