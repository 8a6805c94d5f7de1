"""The log-likelihood in the split form, and its gradient by the formulas of `likelihood`."""

from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from seqppl.kernels import loops
from seqppl.kernels.autodiff import nan_unless, with_gradient
from seqppl.kernels.gaussian.sparse import Pattern
from seqppl.kernels.gaussian.split_form import Later, Split, Steps, log_increments, smoothed_mean
from seqppl.kernels.gaussian.system import System
from seqppl.kernels.matrices import outer


def diffuse_steps(model: Split, steps: Steps, vague: Array | float) -> Array:
    """As `Gains.diffuse`."""
    wide = (steps.precision > 0) & (steps.variance > vague)
    return wide & (loops.count_since(wide, model.starts) <= steps.gain.shape[1])


def _score(model: Split, y: Array, vague: Array, limit: float) -> tuple[Array, Any]:
    system, steps = model.system, model.forward(y, lambda part, _: part)
    rows, columns = np.array(model.pattern, int).reshape(-1, 2).T
    pull = model.transition.T
    # With one sequence, the last adjoints are those of its start.
    at_starts = model.starts is not None or system.varies("initial_mean") or system.varies("initial_cov")

    def in_moments(slope: Array, curvature: Array) -> tuple[Array, Array]:
        return slope, (outer(slope, slope) - curvature) / 2

    def visit(later: Later, found: Steps, row: Array, first: Array) -> tuple[Any, Any]:
        ahead, u, state = later.ahead, later.output_slope, smoothed_mean(later, found)
        # N A P and K' A' N A P, with the filtered P + U U' for P.
        moved = pull.times(ahead.curvature, 1)
        product = (moved[rows] * found.cov[columns] + ahead.root_curvature[rows] * found.root[columns]).sum(1)
        through_root = (found.gain[:, None] * later.filtered.root_curvature).sum(0)
        through_cov = (found.cov * later.through_gain + found.root * through_root).sum(1)
        terms = {
            "transition": ahead.slope[rows] * state[columns] - product,
            "observation": (u * state - found.gain + through_cov)[None],
            "observation_cov": jnp.reshape(u * u - later.output_curvature, (1, 1)) / 2,
        }
        terms["transition_offset"], terms["transition_cov"] = in_moments(*ahead[:2])
        if at_starts:
            start = (jnp.where(first, term, 0) for term in in_moments(*later.predicted[:2]))
            terms["initial_mean"], terms["initial_cov"] = start
        stacked = {name: terms.pop(name) for name in system.varying}
        return terms, (stacked, u)

    first = jnp.arange(len(y)) == 0
    start, sums, (stacks, u) = model.backward(steps, visit, first if model.starts is None else first | model.starts)
    if not at_starts:
        sums["initial_mean"], sums["initial_cov"] = in_moments(*start[:2])
    places = np.full(system.transition.shape, len(rows))
    places[rows, columns] = np.arange(len(rows))
    sums["transition"] = jnp.append(sums["transition"], 0)[places]
    stacks = {name: jnp.roll(x, 1, 0) if name.startswith("transition") else x for name, x in stacks.items()}
    value = jnp.where(diffuse_steps(model, steps, vague), 0, log_increments(steps, y)).sum()
    gradient = System(**sums, **stacks), -u, jnp.zeros_like(vague), model.starts
    return nan_unless((steps.cancellation < limit).all(), value, gradient)


@lru_cache(maxsize=64)
def _compiled(pattern: Pattern, limit: float) -> Any:
    def score(system: System, y: Array, vague: Array, starts: Array | None) -> tuple[Array, Any]:
        return _score(Split(system, starts, pattern), y, vague, limit)

    # Traced once, though both the value and its derivative need it.
    traced = jax.jit(loops.apart(score))
    return with_gradient(lambda *arguments: traced(*arguments)[0], traced)


def log_likelihood(model: Split, y: Array, vague: Array | float, limit: float) -> Array:
    """As `diffuse_log_likelihood`, for y of shape (T,); NaN if the cancellation at some step reaches `limit`."""
    return _compiled(model.pattern, limit)(model.system, y, jnp.asarray(vague, y.dtype), model.starts)
