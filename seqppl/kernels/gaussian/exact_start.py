"""An exactly diffuse start, however faintly the first observations see the states.

A filter can only start wide. If a direction of the state barely shows in the first observations, as a yearly wave does
beside a level, no width is both infinite for them and small enough to compute with. But the whole series does determine
it, so the wide filter gives the flat-prior likelihood up to a constant. And the density given the observations that pin
the state down is that likelihood times |det X|, where X maps the diffuse states to those observations.

One-step predictions treat the diffuse states as regression coefficients, by de Jong's augmented filter.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from seqppl.kernels import loops, windows
from seqppl.kernels.gaussian.sparse import Pattern, Sparse
from seqppl.kernels.gaussian.system import System
from seqppl.kernels.matrices import diagonal, outer, symmetrised


class Echelon(NamedTuple):
    """How the diffuse states reach each output, in a basis that grows by one vector at each observation that pins."""

    coordinates: Array  # (T, d), in units of the states' initial standard deviations
    pivots: Array  # (T,); the new coordinate, or 0 where there is none


def _first(system: System, name: str) -> Array:
    return getattr(system, name)[0] if system.varies(name) else getattr(system, name)


def echelon(system: System, diffuse: tuple[int, ...], observed: Array, starts: Array | None) -> Echelon:
    """Gram-Schmidt on the rows C[t] A^t of the observed steps. Only the entries of C for random walks may vary."""
    system, chosen = lax.stop_gradient(system), np.array(diffuse)
    transition, first_row = _first(system, "transition")[chosen][:, chosen], _first(system, "observation")[0, chosen]
    widths = jnp.sqrt(diagonal(_first(system, "initial_cov"))[chosen])
    changes = jnp.broadcast_to(system.observation[..., 0, chosen] - first_row, (len(observed), len(chosen)))
    eps, places = jnp.finfo(widths.dtype).eps, np.arange(len(chosen))
    fresh = first_row, jnp.zeros_like(transition), jnp.zeros_like(first_row), jnp.zeros((), int)

    def step(carry: tuple[Array, ...], now: tuple[Array, ...]) -> tuple[Any, Echelon]:
        change, seen, age = now
        moved, basis, amplification, rank = (jnp.where(age == 0, *pair) for pair in zip(fresh, carry, strict=True))
        row = (moved + change) * widths
        coordinates, rest = jnp.zeros_like(row), row
        for _ in range(2):  # The second pass removes the rounding of the first.
            along = (basis * rest).sum(1)
            coordinates, rest = coordinates + along, rest - (along[:, None] * basis).sum(0)
        size, pivot = jnp.sqrt((row**2).sum()), jnp.sqrt((rest**2).sum())
        # What rounding could leave of a row in the span: a vector that came from a small pivot is that much less exact.
        rounding = eps * (1000 + 10 * age) * (jnp.abs(coordinates) * amplification).sum()
        pins = seen & (rank < len(chosen)) & (pivot > jnp.minimum(rounding, eps ** (3 / 8) * size))
        newest, scale = pins & (places == rank), 1 / jnp.where(pins, pivot, 1)
        basis = jnp.where(newest[:, None], rest * scale, basis)
        carry = (moved[:, None] * transition).sum(0), basis, jnp.where(newest, size * scale, amplification), rank + pins
        return carry, Echelon(jnp.where(newest, pivot, coordinates), jnp.where(pins, pivot, 0))

    return loops.scan(step, fresh, (changes, observed, windows.positions(starts, len(observed))))[1]


def log_density_of_pins(pivots: Array) -> Array:
    """What the observations that pin the state down add to the likelihood under the wide start."""
    return -jnp.log(jnp.where(pivots > 0, np.sqrt(2 * np.pi) * pivots, 1)).sum()


def _recursive_least_squares(weights: Array, triangle: Array, row: Array, weight: Array) -> tuple[Any, ...]:
    """Gentleman's rotations without square roots, of a row whose last entry is the response.

    Returns the new weights and triangle, and the row's error and precision. That is 0 if it brings a new direction.
    """

    def rotate(carry: tuple[Array, Array], now: tuple[Array, ...]) -> tuple[Any, Any]:
        (row, weight), (k, own_weight, own_row) = carry, now
        total = own_weight + weight * row[k] ** 2
        share = 1 / jnp.where(total > 0, total, 1)
        kept = jnp.where(total > 0, own_weight * share, 1)
        return (row - row[k] * own_row, weight * kept), (total, kept * own_row + weight * row[k] * share * row)

    (row, weight), updated = lax.scan(rotate, (row, weight), (jnp.arange(len(weights)), weights, triangle))
    return *updated, row[-1], weight


def one_step_errors(
    system: System, pattern: Pattern, diffuse: tuple[int, ...], y: Array, starts: Array | None
) -> tuple[Array, Array]:
    """The error and precision of each y[t] given y[:t]. The precision is 0 where it is missing or pins a state."""
    observed, size = ~jnp.isnan(y), system.initial_mean.shape[-1]
    coordinates = echelon(system, diffuse, observed, starts).coordinates
    columns = jnp.column_stack([coordinates / jnp.abs(coordinates).max().clip(jnp.finfo(y.dtype).tiny), y])
    # Under a flat prior any variance may be added to the diffuse states. This one gives every output some.
    is_diffuse, reach = np.isin(np.arange(size), diffuse), (system.observation**2).reshape(-1, size).max(0)
    noise = (diagonal(system.transition_cov) * jnp.where(reach > 0, reach, 1)).sum(
        -1
    ).max() + system.observation_cov.max()
    moderate = jnp.diag(is_diffuse * noise / jnp.where(reach > 0, reach, 1))
    system = system._replace(initial_cov=jnp.where(is_diffuse, moderate, system.initial_cov))
    response, identity = (
        np.eye(len(diffuse) + 1, dtype=y.dtype)[-1],
        np.eye(len(diffuse), len(diffuse) + 1, dtype=y.dtype),
    )
    constant = None if system.varies("transition") else Sparse.of(system.transition, pattern)

    def fresh(now: System) -> tuple[Any, ...]:
        return outer(now.initial_mean, response), now.initial_cov, 0 * identity[:, 0], identity

    def step(carry: tuple[Array, ...], now: System, inputs: tuple[Array, ...]) -> tuple[Any, Any]:
        values, seen, first = inputs
        transition, row = constant or Sparse.of(now.transition, pattern), now.observation[0]
        means = transition.times(carry[0]) + outer(now.transition_offset, response)
        cov = symmetrised(transition.sandwich(carry[1]) + now.transition_cov)
        means, cov, weights, triangle = (
            jnp.where(first, *pair) for pair in zip(fresh(now), (means, cov, *carry[2:]), strict=True)
        )
        cross = (row[:, None] * cov).sum(0)
        weight = jnp.where(seen, 1 / ((cross * row).sum() + now.observation_cov[0, 0]), 0)
        errors = jnp.where(seen, values - (row[:, None] * means).sum(0), 0)
        weights, triangle, error, precision = _recursive_least_squares(weights, triangle, errors, weight)
        gain = cross * weight
        return (means + outer(gain, errors), cov - outer(gain, cross), weights, triangle), (error, precision)

    start = fresh(system._replace(**jax.tree.map(lambda stack: stack[0], system.varying)))
    inputs = columns, observed, windows.positions(starts, len(y)) == 0
    return loops.as_one_kernel(lambda: system.scan(step, start, inputs)[1])
