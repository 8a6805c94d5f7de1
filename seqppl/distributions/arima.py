"""The autoregressive integrated moving average."""

import math
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints

from seqppl.distributions.base import Parameters, StateMoments
from seqppl.distributions.gaussian_forms import Problem
from seqppl.distributions.gaussian_latent import GaussianLatent
from seqppl.distributions.linear_gaussian import diffuse_ratio, pinning_variances
from seqppl.kernels import arma, gaussian, windows
from seqppl.kernels.autodiff import gradient_in_one_kernel
from seqppl.kernels.gaussian.sparse import pattern_of
from seqppl.kernels.matrices import outer
from seqppl.kernels.parallel_scan import use_parallel_scan


class IntegratedARMA(GaussianLatent):
    """The ARIMA process: differences of y - offset are a stationary ARMA process. Gaps are integrated out.

        w[t] = the differences of y[t] - offset
        w[t] = sum of ar[i] w[t-1-i] + noise[t] + sum of ma[j] noise[t-1-j]
        noise[t] ~ N(0, noise_sd)

    The differencing happens in the state, so a gap costs no other value. The likelihood is that of the data given the
    first sum(differences) values that pin the state down, and is -inf if `ar` is not stationary.

    Args:
        ar: (p,), the most recent lag first. For a seasonal model, multiply its polynomials out.
        ma: (q,), likewise.
        noise_sd: a positive number.
        length: the number of time steps.
        differences: the lag of each difference. (1, 12) takes one ordinary and one seasonal difference.
        offset: the mean, or a regression.
        spread: roughly the largest distance of y from `offset`; by default `noise_sd`. The start is far wider still.
        starts: see `SequenceDistribution`.

    Every parameter may be `TimeVarying`, but `ar` and `ma` should change only between sequences.

    Example:
        >>> import numpy as np
        >>> from seqppl.distributions import IntegratedARMA
        >>> law = IntegratedARMA([], [0.5], 1.0, length=3, differences=(1,))
        >>> np.isnan(law.one_step([2.0, 1.0, 1.5])).tolist()
        [True, False, False]
    """

    arg_constraints: ClassVar = {
        "ar": constraints.real_vector,
        "ma": constraints.real_vector,
        "noise_sd": constraints.positive,
        "offset": constraints.real,
        "spread": constraints.positive,
    }
    axes: ClassVar = {"ar": "p", "ma": "q"}
    pytree_aux_fields = ("differences",)
    ar: Array
    ma: Array

    def __init__(
        self,
        ar: Any,
        ma: Any,
        noise_sd: Any,
        *,
        length: int,
        differences: tuple[int, ...] = (),
        offset: Any = 0,
        spread: Any = None,
        starts: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        if np.ndim(differences) != 1 or not all(isinstance(lag, int | np.integer) and lag > 0 for lag in differences):
            raise ValueError(f"differences must be the lag of each difference, such as (1, 12); got {differences!r}.")
        self.differences = tuple(map(int, differences))
        parameters = dict(
            zip(self.axes, (ar, ma, noise_sd, offset, noise_sd if spread is None else spread), strict=True)
        )
        super().__init__(parameters, length=length, starts=starts, validate_args=validate_args)

    @property
    def conditioned_on(self) -> int:
        return sum(self.differences)

    def _system(self, parameters: Parameters, wide: Array) -> gaussian.System:
        """Within one sequence."""

        def unit_system(ar: Array, ma: Array) -> tuple[Any, Array, Array]:
            # With no stationary law nothing has variance, so that every observation is impossible.
            possible = arma.is_stationary(ar)
            transition, response, stationary = arma.state_space(ar * possible, ma, self.differences)
            return jnp.asarray(transition, wide.dtype), possible * outer(response, response), possible * stationary

        axes = tuple(0 if name in self.varying else None for name in ("ar", "ma"))
        build = jax.vmap(unit_system, axes, (axes[0], 0, 0)) if 0 in axes else unit_system
        transition, moves, stationary = build(parameters["ar"], parameters["ma"])
        variance, size = parameters["noise_sd"][..., None, None] ** 2, moves.shape[-1]
        initial_cov = variance * stationary + wide * np.diag(np.arange(size) < self.conditioned_on)
        zeros, first = jnp.zeros(size, wide.dtype), jnp.eye(1, size, dtype=wide.dtype)
        return gaussian.System(zeros, initial_cov, transition, zeros, variance * moves, first, zeros[:1, None])

    def _problem(self, parameters: Parameters, y: Array, *, resumed: bool = False) -> Problem:
        wide = (diffuse_ratio(y.dtype) * jax.lax.stop_gradient(parameters["spread"]).max()) ** 2
        offset = jnp.broadcast_to(parameters["offset"], len(y))[:, None]
        vague = wide / diffuse_ratio(y.dtype) if self.differences else math.inf
        system = self._system(parameters, wide)
        if self.differences and not resumed:
            # A long gap or a root near 1 may outweigh any start, so only a value that pins a state can be given.
            seen, starts = ~jnp.isnan(y[:, 0]), parameters["starts"]
            if self.unbroken or self.conditioned_on == 1:
                earlier = windows.count_before(seen, windows.positions(starts, len(y)))
                vague = jnp.where(earlier < self.conditioned_on, vague, jnp.inf)
            else:
                vague = pinning_variances(system, tuple(range(self.conditioned_on)), seen, starts)
        problem = Problem(system, y - offset, offset, vague)
        mask = arma.transition_pattern(self.conditioned_on, self.ar.shape[-1], self.ma.shape[-1])
        starts, pattern = (None, None) if resumed else (parameters["starts"], pattern_of(mask))
        first_entry = (tuple(np.eye(1, len(mask))[0].tolist()),)
        return problem.in_sequences(starts, pattern, first_entry, guarded=not self.unbroken)

    def _shown(self, problem: Problem, y: Array, states: Array) -> Array:
        return states + problem.offset

    def _checked(self, y: Any, mean: Array, cov: Array, log_increments: Array) -> StateMoments:
        return super()._checked(y, mean, cov, jnp.nan_to_num(self.one_step(y), neginf=-jnp.inf))

    # Where no sequence resumes after a gap, the data can be differenced first, and a step costs O(order).

    @property
    def _may_difference(self) -> bool:
        # Past two differences, a moving average that undoes them is too ill-conditioned to factor.
        return not (self.varying - {"offset"} or len(self.differences) > 2 or use_parallel_scan(self.length, 1))

    def _differenced_law(self, parameters: Parameters) -> tuple[np.ndarray, Array, Array]:
        """The differencing, the autoregression and the autocovariances, which are NaN if there are none."""
        possible, ma = arma.is_stationary(parameters["ar"]), parameters["ma"]
        ar = parameters["ar"] * possible
        autocovariances = parameters["noise_sd"] ** 2 * arma.autocovariances(ar, ma, max(len(ar), len(ma) + 1) + 1)
        return arma.differencing(self.differences), ar, jnp.where(possible, autocovariances, jnp.nan)

    def _errors(self, parameters: Parameters, y: Array) -> tuple[Array, Array, Array]:
        """Where y is scored, and there its one-step errors and their variances."""
        starts = parameters["starts"]
        _, error, variance = arma.one_step_errors(y - parameters["offset"], *self._differenced_law(parameters), starts)
        return ~jnp.isnan(y) & (windows.positions(starts, len(y)) >= self.conditioned_on), error, variance

    def _terms(self, parameters: Parameters, y: Array, *, unscored: float) -> Array:
        scored, error, variance = self._errors(parameters, y)
        terms = -(error**2 / variance + jnp.log(2 * math.pi * variance)) / 2
        return jnp.where(scored, jnp.where(variance > 0, terms, -jnp.inf), unscored)

    def log_prob(self, value: Any) -> Array:
        def by_filter() -> Array:
            return GaussianLatent.log_prob(self, value)

        def single(parameters: Parameters, y: Array) -> Array:
            if len(parameters["ar"]):
                return gradient_in_one_kernel(lambda *given: self._terms(*given, unscored=0).sum(), parameters, y)
            polynomial, _, autocovariances = self._differenced_law(parameters)
            y, starts = y - parameters["offset"], parameters["starts"]
            total, _ = gaussian.banded_log_likelihood(y, polynomial, autocovariances[:-1], starts, guarded=False)
            return jnp.where(jnp.isnan(total), -jnp.inf, total)

        if not self._may_difference:
            return by_filter()
        return self._unless_broken(value, lambda: self._map(single, (self._values(value), 1)), by_filter)

    def one_step(self, y: Any) -> Array:
        if not (self.unbroken and self._may_difference):
            return super().one_step(y)
        return self._map(partial(self._terms, unscored=jnp.nan), (self._values(y), 1))

    def residual_bounds(self, y: Any) -> tuple[Array, Array]:
        if not (self.unbroken and self._may_difference):
            return super().residual_bounds(y)
        scored, error, variance = self._map(self._errors, (self._values(y), 1))
        standardised = jnp.where(scored, error / jnp.sqrt(variance), jnp.nan)
        return standardised, standardised

    def impute(self, key: Array, y: Any) -> Array:
        def single(parameters: Parameters, y: Array, key: Array) -> Array:
            law, starts, noise = (
                self._differenced_law(parameters),
                parameters["starts"],
                jax.random.normal(key, y.shape, y.dtype),
            )
            opening = jnp.isnan(y) & (windows.positions(starts, len(y)) < self.conditioned_on)
            wide = diffuse_ratio(y.dtype) * parameters["spread"] * noise
            centred = jnp.where(opening, wide, y - parameters["offset"])
            w, _, _ = arma.one_step_errors(centred, *law, starts, noise)
            return jnp.where(jnp.isnan(y), arma.undifferenced(centred, w, law[0]) + parameters["offset"], y)

        if not (self.unbroken and self._may_difference):
            return super().impute(key, y)
        return self._map(single, (self._values(y), 1), key=key)

    def fitted_moments(self, y: Any) -> tuple[Array, Array]:
        if not self.unbroken:
            return super().fitted_moments(y)
        # Nothing follows a missing value, so there is nothing to smooth.
        y, (mean, variance) = self._values(y), self.predicted_moments(y)
        return jnp.where(jnp.isnan(y), mean, y), jnp.where(jnp.isnan(y), variance, 0)

    def smooth(self, y: Any) -> StateMoments:
        if not self.unbroken:
            return super().smooth(y)
        mean, variance = self.fitted_moments(y)
        return self._checked(y, mean[..., None], variance[..., None, None], jnp.zeros_like(mean))
