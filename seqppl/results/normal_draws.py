"""Intervals for what follows from a point estimate, by draws from its normal approximation."""

import copy

import numpy as np

from seqppl.density.target import LIKELIHOOD, POSTERIOR_MODE, Target, constrain, pick
from seqppl.infer.estimate import Estimate
from seqppl.infer.optimise.laplace import INTERVAL, normal_axes, normal_points
from seqppl.infer.optimise.point import point_of
from seqppl.results.parameters import LOWER, UPPER
from seqppl.results.replay import Replay
from seqppl.runtime.placement import on_host


def normal_replay(replay: Replay, method: str, estimate: Estimate) -> Replay | None:
    """A replay whose draws have the curvature at the estimate; None if the fit has no such standard errors.

    A parameter that has none, being on a boundary or not identified, stays at its estimate.
    """
    if replay.count > 1 or not replay.draws or not estimate.errors:
        return None
    target = Target(replay.program, replay.info.latent_sites, replay.info.exact)
    objective = POSTERIOR_MODE if method == "map" else LIKELIHOOD
    with on_host():
        z = point_of(target, pick(replay.draws, 0))
        # Where a coordinate has the data's units, its standard error is a step of the right size.
        moved = {name: draws[0] + np.nan_to_num(estimate.errors["sd"][name]) for name, draws in replay.draws.items()}
        steps = np.abs(point_of(target, moved) - z)
        has_units = target.per_coordinate([latent.has_units for latent in target.latent_sites])
        if (axes := normal_axes(target, objective, z, np.where(has_units & (steps > 0), steps, 1))) is None:
            return None
        draws = constrain(target, normal_points(z, *axes, np.random.default_rng(0)))
    spread = copy.copy(replay)
    spread.draws = {name: draws[name] for name in replay.draws}
    spread.count = len(next(iter(draws.values())))
    return spread


def interval(draws: np.ndarray) -> dict[str, np.ndarray]:
    """The columns of a 95% interval, from draws along the first axis."""
    bounds = np.quantile(draws.reshape(len(draws), -1), INTERVAL, axis=0, method="inverted_cdf")
    return dict(zip((LOWER, UPPER), bounds, strict=True))
