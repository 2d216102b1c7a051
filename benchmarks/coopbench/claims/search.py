"""The hyperparameter search for the tuned settings in `vectors`.

Run it with `python -m coopbench.claims.search`. RewardVector and the reduced-penalty control get
the same number of trials, on seeds that `coopbench reproduce` does not accept.
"""

from collections.abc import Callable

from coopbench.claims import vectors
from coopbench.claims.claim_group import Metrics, Options, RunPlan
from coopbench.claims.satyr_experiments import compute_late_total
from coopbench.experiments.tuning import Range, SearchSpace, sample_candidates

SEED = 1_000_003
# (candidate_count, run_count) of each round. The best candidates advance to the next round.
ROUNDS = ((500, 3), (40, 20), (5, 150))
COMMON_SPACE: SearchSpace = {
    "alpha": Range(0.02, 0.4, log=True),
    "gamma": Range(0.8, 0.98),
    "lam": Range(0.0, 0.95),
    "epsilon": [0.0, 0.01, 0.02, 0.05, 0.1],
    "initial": Range(0.0, 100.0),
    "exploration": ["uniform", "weighted"],
}
SCALAR_SPACE: SearchSpace = {**COMMON_SPACE, "penalty_fraction": Range(0.0, 1.0)}
VECTOR_SPACE: SearchSpace = {
    **COMMON_SPACE,
    "meeting_alpha": Range(0.003, 0.3, log=True),
    "meeting_gamma": Range(0.0, 0.95),
    "meeting_lam": Range(0.0, 0.8),
    "first_weight": Range(0.02, 0.75),
    "last_weight": Range(0.0, 0.25),
    "decay_duration": Range(20, 120),
}


def search_settings(experiment: Callable[..., Metrics], space: SearchSpace) -> Options:
    """Return the best of the settings sampled from `space`. Each round uses a new seed."""
    ranked_settings = sample_candidates(space, ROUNDS[0][0], SEED)
    for round_index, (candidate_count, run_count) in enumerate(ROUNDS):
        plan = RunPlan(run_count, SEED + round_index)
        scored = [
            (compute_late_total(experiment(plan, **settings), "return").mean(), settings)
            for settings in ranked_settings[:candidate_count]
        ]
        ranked_settings = [settings for _, settings in sorted(scored, key=lambda pair: -pair[0])]
    return ranked_settings[0]


if __name__ == "__main__":
    print("control:", search_settings(vectors.train_scalar, SCALAR_SPACE), flush=True)
    print("RewardVector:", search_settings(vectors.train_tunable_vector, VECTOR_SPACE))
