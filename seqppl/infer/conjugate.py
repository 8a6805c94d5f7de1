"""A posterior that the model knows in closed form. Its draws are exact and independent, and nothing is compiled."""

import numpy as np

from seqppl.infer.estimate import Estimate, Task

# Numbers kept, over all draws: 2 GB. Fewer draws than the least would not serve for intervals.
_MAX_KEPT = 250_000_000
_LEAST_DRAWS = 400


def exact_draws(task: Task, chains: int, draws: int) -> Estimate | None:
    """None if the posterior has no closed form."""
    kept = min(draws, max(_MAX_KEPT // task.target.size, _LEAST_DRAWS + chains - 1) // chains)
    found = task.model.draw_posterior(task.data, task.rng, (chains, kept))
    if found is None:
        return None
    values, log_density = found
    stats = {"lp": log_density, "acceptance_rate": np.ones((chains, kept)), "diverging": np.zeros((chains, kept), bool)}
    estimate = Estimate(values, stats, numbers={"independent_draws": chains * kept})
    estimate.mode_stats = {"mass": np.ones(1), "share_of_draws": np.ones(1)}
    # Over the log-ratios in which the sampler would move, the mode of a Dirichlet is its mean.
    estimate.mode_values = {name: value.mean((0, 1))[None] for name, value in values.items()}
    if kept < draws:
        estimate.notes.append(f"To bound the memory, each chain has {kept} draws. They are exact and independent.")
    return estimate
