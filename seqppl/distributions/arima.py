"""The autoregressive integrated moving average."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints

from seqppl.distributions.base import Parameters, StateMoments
from seqppl.distributions.gaussian_forms import Problem
from seqppl.distributions.gaussian_latent import GaussianLatent
from seqppl.distributions.linear_gaussian import diffuse_ratio
from seqppl.kernels import arma, gaussian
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
        problem = Problem(self._system(parameters, wide), y - offset, offset, vague)
        mask = arma.transition_pattern(self.conditioned_on, self.ar.shape[-1], self.ma.shape[-1])
        starts, pattern = (None, None) if resumed else (parameters["starts"], pattern_of(mask))
        first_entry = (tuple(np.eye(1, len(mask))[0].tolist()),)
        return problem.in_sequences(starts, pattern, first_entry, guarded=not self.unbroken)

    def _shown(self, problem: Problem, y: Array, states: Array) -> Array:
        return states + problem.offset

    def _by_differencing(self, parameters: Parameters, y: Array) -> Array:
        """The log-likelihood where no sequence resumes after a gap, in O(order) a step."""
        ar, y, starts = parameters["ar"], y - parameters["offset"], parameters["starts"]
        possible, polynomial = arma.is_stationary(ar), arma.differencing(self.differences)
        size = max(len(ar), len(parameters["ma"]) + 1) + bool(len(ar))
        autocovariances = parameters["noise_sd"] ** 2 * arma.autocovariances(ar * possible, parameters["ma"], size)
        if len(ar):
            value = arma.log_likelihood(y, polynomial, ar * possible, autocovariances, starts)
        else:
            value, _ = gaussian.banded_log_likelihood(y, polynomial, autocovariances, starts, guarded=False)
        return jnp.where(possible & ~jnp.isnan(value), value, -jnp.inf)

    def log_prob(self, value: Any) -> Array:
        def by_filter() -> Array:
            return GaussianLatent.log_prob(self, value)

        # Past two differences, a moving average that undoes them is too ill-conditioned to factor.
        if self.varying - {"offset"} or len(self.differences) > 2 or use_parallel_scan(self.length, 1):
            return by_filter()
        return self._unless_broken(value, lambda: self._map(self._by_differencing, (self._values(value), 1)), by_filter)

    def _checked(self, y: Any, mean: Array, cov: Array, log_increments: Array) -> StateMoments:
        return super()._checked(y, mean, cov, jnp.nan_to_num(self.one_step(y), neginf=-jnp.inf))
