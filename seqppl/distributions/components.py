"""Linear-Gaussian systems of one output that is a sum of labelled terms, such as a level and a season."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from seqppl.distributions.base import Parameters, StateMoments, constant
from seqppl.distributions.gaussian_latent import Problem
from seqppl.distributions.linear_gaussian import DiffuseLinearGaussian, LinearGaussian, diffuse_ratio, pinning_variances
from seqppl.kernels import windows
from seqppl.kernels.autodiff import fast_if
from seqppl.kernels.gaussian import System, exact_start
from seqppl.kernels.matrices import diagonal, outer

_SHORT_OPENING = 50
_MODERATE = 1e-3


def term_moments(states: StateMoments, terms: tuple[int, ...], loadings: Array) -> tuple[Array, Array]:
    """The mean and covariance of loadings[c] * state[terms[c]] over the terms c."""
    chosen = list(terms)
    return states.mean[..., chosen] * loadings, states.cov[..., chosen, :][..., chosen] * outer(loadings, loadings)


class Components(LinearGaussian):
    """A `LinearGaussian` whose output is the sum of loadings[c] * state[terms[c]], any offset, and noise."""

    pytree_data_fields = ("loadings",)
    pytree_aux_fields: tuple[str, ...] = ("terms", "has_offset")

    def __init__(self, *system: Any, terms: tuple[int, ...], loadings: Any, **options: Any) -> None:
        super().__init__(*system, **options)
        self.terms, self.loadings = terms, constant(loadings)
        self.has_offset = options.get("observation_offset") is not None

    def components(self, y: Any) -> tuple[Array, Array]:
        """Given `y`, the mean and variance of each term, then of any offset, then of the noise."""
        y = self._values(y)
        mean, cov = term_moments(self.smooth(y), self.terms, self.loadings)
        offset, seen = jnp.broadcast_to(self.observation_offset, y.shape), ~jnp.isnan(y)
        noise_mean = jnp.where(seen, y - offset - mean.sum(-1, keepdims=True), 0)
        noise_variance = jnp.where(seen, cov.sum((-2, -1)).clip(0)[..., None], self.observation_cov[..., 0])
        known = [offset] * self.has_offset
        return (
            jnp.concatenate([mean, *known, noise_mean], -1),
            jnp.concatenate([diagonal(cov), *map(jnp.zeros_like, known), noise_variance], -1),
        )


class DiffuseComponents(Components, DiffuseLinearGaussian):
    """`Components` whose `diffuse` states are each plainly pinned down by some observation."""

    pytree_aux_fields: tuple[str, ...] = ("diffuse",)
    start_is_scaled = True

    def __init__(self, *system: Any, diffuse: tuple[int, ...], **options: Any) -> None:
        super().__init__(*system, **options)
        self.diffuse = diffuse

    def _vague(self, problem: Problem, parameters: Parameters, y: Array) -> Array | float:
        """The size of a variance can mislead about which values pin the start.

        A stationary part near a unit root looks diffuse, and a slope no longer does after a long opening gap.
        """
        seen, starts, count = ~jnp.isnan(y[:, 0]), parameters["starts"], len(self.diffuse)
        position = windows.positions(starts, len(y))
        earlier = position if self.unbroken else windows.count_before(seen, position)
        if self.unbroken or count == 1:
            return problem.vague if count == self._size else jnp.where(earlier < count, problem.vague, jnp.inf)
        full = self.in_full(parameters)
        system = System(**{name: full[name] for name in System._fields})
        stationary = jnp.where(np.isin(np.arange(self._size), self.diffuse), 0, diagonal(system.initial_cov)).sum()
        return fast_if(
            ~(seen & (earlier == 0) & (position > _SHORT_OPENING)).any() & (stationary < _MODERATE * problem.vague),
            lambda: jnp.full(len(y), problem.vague, y.dtype),
            lambda: pinning_variances(system, self.diffuse, seen, starts),
        )

    def _problem(self, parameters: Parameters, y: Array, *, resumed: bool = False) -> Problem:
        problem = super()._problem(parameters, y, resumed=resumed)
        return problem if resumed else problem._replace(vague=self._vague(problem, parameters, y))


class FaintlyPinnedComponents(DiffuseComponents):
    """For when the first observations may see the `diffuse` states faintly or late; see `exact_start`.

    `waves` holds the first state and the angle of each diffuse pair that turns at each step, with equal noise on both.
    """

    pytree_aux_fields = ("waves",)

    def __init__(self, *system: Any, waves: tuple[tuple[int, float], ...], **options: Any) -> None:
        super().__init__(*system, **options)
        self.waves = waves

    def _at_rest(self, parameters: Parameters, length: int) -> tuple[System, Any]:
        """A system with the same outputs, whose waves stand still while the observation turns. It filters faster."""
        full, size = self.in_full(parameters), self._size
        system = System(**{name: full[name] for name in System._fields})
        if not self.waves or self.pattern is None:
            return system, self.pattern
        firsts, angles = map(np.array, zip(*self.waves, strict=True))
        turning, rows = np.isin(np.arange(size), [firsts, firsts + 1]), np.zeros((length, 1, size))
        phases = np.outer(np.arange(length), angles)
        rows[:, 0, firsts], rows[:, 0, firsts + 1] = np.cos(phases), np.sin(phases)
        system = system._replace(
            transition=jnp.where(turning, np.eye(size, dtype=np.int8), system.transition),
            observation=jnp.where(turning, rows.astype(system.observation.dtype), system.observation),
        )
        return system, tuple((row, column) for row, column in self.pattern if row == column or not turning[row])

    def _problem(self, parameters: Parameters, y: Array, *, resumed: bool = False) -> Problem:
        problem = DiffuseLinearGaussian._problem(self, parameters, y, resumed=resumed)
        # A drifting coefficient has units of its own, so the widths are compared as the output sees them.
        seen = diagonal(problem.system.initial_cov) * problem.system.observation[..., 0, :] ** 2
        return problem._replace(vague=lax.stop_gradient(seen.max()) / diffuse_ratio(y.dtype))

    def log_prob(self, value: Any) -> Array:
        unbroken = self._knowing_gaps(value).unbroken

        def single(parameters: Parameters, y: Array) -> Array:
            system, pattern = self._at_rest(parameters, len(y))
            offset, starts = parameters["observation_offset"], parameters["starts"]
            wide = Problem(system, y - offset, offset).in_sequences(starts, pattern, guarded=not unbroken)
            pins = exact_start.echelon(system, self.diffuse, ~jnp.isnan(y[:, 0]), starts)
            return wide.log_likelihood() - exact_start.log_density_of_pins(pins.pivots)

        return self._map(single, (self._values(value), 2))

    def _errors(self, y: Any) -> tuple[Array, Array]:
        """The standardised one-step errors, and the logarithms of their scales; NaN where not scored."""

        def single(parameters: Parameters, y: Array) -> tuple[Array, Array]:
            (system, pattern), y = self._at_rest(parameters, len(y)), (y - parameters["observation_offset"])[:, 0]
            error, precision = exact_start.one_step_errors(system, pattern, self.diffuse, y, parameters["starts"])
            scale = lax.rsqrt(jnp.where(precision > 0, precision, jnp.nan))
            return error / scale, jnp.log(scale)

        return self._map(single, (self._values(y), 2))

    def one_step(self, y: Any) -> Array:
        standardised, log_scale = self._errors(y)
        return -log_scale - (standardised**2 + math.log(2 * math.pi)) / 2

    def residual_bounds(self, y: Any) -> tuple[Array, Array]:
        standardised = self._errors(y)[0][..., None]
        return standardised, standardised
