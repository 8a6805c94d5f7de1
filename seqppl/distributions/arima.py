"""The autoregressive integrated moving average."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints

from seqppl.distributions.base import Parameters, StateMoments
from seqppl.distributions.gaussian_latent import GaussianLatent, Problem
from seqppl.distributions.linear_gaussian import diffuse_ratio
from seqppl.kernels import arma, gaussian
from seqppl.kernels.matrices import outer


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

    def _problem(self, parameters: Parameters, y: Array, *, resumed: bool = False) -> Problem:
        def unit_system(ar: Array, ma: Array) -> tuple[Any, Array, Array]:
            # With no stationary law nothing has variance, so that every observation is impossible.
            possible = arma.is_stationary(ar)
            transition, response, stationary = arma.state_space(ar * possible, ma, self.differences)
            return jnp.asarray(transition, y.dtype), possible * outer(response, response), possible * stationary

        axes = tuple(0 if name in self.varying else None for name in ("ar", "ma"))
        build = jax.vmap(unit_system, axes) if 0 in axes else unit_system
        transition, moves, stationary = build(parameters["ar"], parameters["ma"])
        variance, size = parameters["noise_sd"][..., None, None] ** 2, moves.shape[-1]
        wide = (diffuse_ratio(y.dtype) * jax.lax.stop_gradient(parameters["spread"]).max()) ** 2
        initial_cov = variance * stationary + wide * np.diag(np.arange(size) < self.conditioned_on)
        zeros = jnp.zeros(size, y.dtype)
        system = gaussian.System(
            zeros, initial_cov, transition, zeros, variance * moves, jnp.eye(1, size, dtype=y.dtype), zeros[:1, None]
        )
        offset = jnp.broadcast_to(parameters["offset"], len(y))[:, None]
        vague = wide / diffuse_ratio(y.dtype) if self.differences else math.inf
        return Problem(system.restarting(None if resumed else parameters["starts"]), y - offset, offset, vague)

    def _shown(self, problem: Problem, y: Array, states: Array) -> Array:
        return states[:, :1] + problem.offset

    def log_prob(self, value: Any) -> Array:
        if not self.differences:
            return super().log_prob(value)
        return self._run(lambda p, _: gaussian.diffuse_log_likelihood(p.system, p.y, p.vague), value)

    def _checked(self, y: Any, mean: Array, cov: Array, log_increments: Array) -> StateMoments:
        return super()._checked(y, mean, cov, jnp.nan_to_num(self.one_step(y), neginf=-jnp.inf))
