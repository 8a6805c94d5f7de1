"""The autoregression."""

import math
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.distributions import constraints

from seqppl.distributions import validation
from seqppl.distributions.base import Parameters
from seqppl.distributions.gaussian_latent import GaussianLatent, Problem
from seqppl.kernels import gaussian, windows
from seqppl.kernels.autodiff import fast_if
from seqppl.kernels.autoregression import short_history_predictors
from seqppl.kernels.matrices import matmul


class _Steps(NamedTuple):
    """y[t] - offset ~ N(weights[t] . past + shift[t], variance[t]) at every t, the first ones included."""

    weights: Array
    shift: Array
    variance: Array
    possible: Array


def companion_problem(y: Array, offset: Array, modelled: Array, weights: Array, shift: Array, cov: Array) -> Problem:
    """y[t] ~ N(weights . past + shift, cov) as a system whose state is the last p rows of y, less `offset`.

    A row that is not `modelled` is taken as given: it enters the state without noise.
    """
    outputs, size = weights.shape[-2:]
    newest = jnp.eye(size, outputs, dtype=y.dtype)
    each = modelled[:, None, None]
    transition = matmul(newest, jnp.where(each, weights, 0)) + jnp.eye(size, k=-outputs, dtype=y.dtype)
    shift = jnp.pad(jnp.where(modelled[:, None], shift, jnp.nan_to_num(y)), ((0, 0), (0, size - outputs)))
    cov = jnp.pad(jnp.where(each, cov, 0), ((0, 0), (0, size - outputs), (0, size - outputs)))
    system = gaussian.System(shift[0], cov[0], transition, shift, cov, newest.T, jnp.zeros((outputs, outputs), y.dtype))
    unknown = ~modelled[:, None] & jnp.isnan(y)
    return Problem(system, jnp.where(modelled[:, None], y, jnp.nan), jnp.where(unknown, jnp.nan, offset))


class Autoregressive(GaussianLatent):
    """y[t] = intercept + sum of coefficients[i] y[t-1-i] + N(0, noise_sd). Gaps are integrated out.

    Args:
        coefficients: (p,), the most recent lag first.
        intercept: a number.
        noise_sd: a positive number.
        length: the number of time steps.
        start: "stationary" gives the exact likelihood of a process in equilibrium, which is -inf if there is
            none. "conditional" takes the first p values in a row as given; `sample` then starts from zeros.
        offset: the equation holds for y - offset. This sets the mean, or a regression, directly.
        starts: see `SequenceDistribution`.

    Each of the four parameters may be `TimeVarying`.
    """

    arg_constraints: ClassVar = {
        "coefficients": constraints.real_vector,
        "intercept": constraints.real,
        "noise_sd": constraints.positive,
        "offset": constraints.real,
    }
    axes: ClassVar = {"coefficients": "p", "intercept": "", "noise_sd": "", "offset": ""}
    pytree_aux_fields = ("start",)
    coefficients: Array

    def __init__(
        self,
        coefficients: Any,
        intercept: Any,
        noise_sd: Any,
        *,
        length: int,
        start: Literal["stationary", "conditional"] = "stationary",
        offset: Any = 0,
        starts: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        if start not in ("stationary", "conditional"):
            raise ValueError(f"start must be 'stationary' or 'conditional'; got {start!r}.")
        self.start = start
        parameters = dict(zip(self.axes, (coefficients, intercept, noise_sd, offset), strict=True))
        super().__init__(parameters, length=length, starts=starts, validate_args=validate_args)

    @property
    def order(self) -> int:
        return self.coefficients.shape[-1]

    def _steps(self, parameters: Parameters, position: Array) -> _Steps:
        coefficients, intercept = parameters["coefficients"], parameters["intercept"]
        weights = jnp.broadcast_to(coefficients, (len(position), self.order))
        ones = jnp.ones(len(position), weights.dtype)
        if self.start == "conditional":
            return _Steps(weights, intercept * ones, parameters["noise_sd"] ** 2 * ones, ones > 0)

        history = position.clip(max=self.order)
        if "coefficients" in self.varying:
            table, variances, stationary = jax.vmap(short_history_predictors)(coefficients)
            rows: Any = (jnp.arange(len(position)), history)
        else:
            table, variances, stationary = short_history_predictors(coefficients)
            rows = history
        mean = intercept / jnp.where(stationary, 1 - coefficients.sum(-1), 1)
        opening = position < self.order
        shift = jnp.where(opening, mean * (1 - table[rows].sum(-1)), intercept)
        return _Steps(table[rows], shift, parameters["noise_sd"] ** 2 * variances[rows], stationary | ~opening)

    def _modelled(self, y: Array, position: Array) -> Array:
        if self.start == "stationary":
            return position >= 0
        return windows.past_first_run(~jnp.isnan(y), self.order, position)

    def _complete_terms(self, parameters: Parameters, y: Array) -> Array:
        position = windows.positions(parameters["starts"], len(y))
        steps = self._steps(parameters, position)
        unscored = jnp.isnan(y) | ((position < self.order) & (self.start == "conditional"))
        y = jnp.nan_to_num(y) - parameters["offset"]
        error = y - (steps.weights * windows.lagged(y, self.order, position)).sum(-1) - steps.shift
        terms = -(error**2 / steps.variance + jnp.log(2 * math.pi * steps.variance)) / 2
        return jnp.where(unscored, 0, jnp.where(steps.possible, terms, -jnp.inf))

    def _problem(self, parameters: Parameters, y: Array, *, resumed: bool = False) -> Problem:
        offset = jnp.broadcast_to(parameters["offset"], len(y))
        y = y[:, 0] - offset
        position = jnp.full(1, self.order) if resumed else windows.positions(parameters["starts"], len(y))
        steps = self._steps(parameters, position)
        modelled = position >= 0 if resumed else self._modelled(y, position)

        weights = jnp.pad(steps.weights, ((0, 0), (0, int(self.order == 0))))[:, None]
        # With no stationary law nothing has variance, so that every observation is impossible.
        variance = jnp.where(steps.possible.all(), steps.variance, 0)[:, None, None]
        return companion_problem(y[:, None], offset[:, None], modelled, weights, steps.shift[:, None], variance)

    def _shown(self, problem: Problem, y: Array, states: Array) -> Array:
        return states[:, :1] + problem.offset

    def log_prob(self, value: Any) -> Array:
        def by_regression() -> Array:
            return self._map(self._complete_terms, (self._values(value), 1)).sum(-1)

        def with_gaps() -> Array:
            # Nothing depends on a gap at the end of a sequence, such as a backtest's future, so it needs no filter.
            missing = jnp.isnan(self._values(value))
            resumes = missing[..., :-1] & ~missing[..., 1:]
            resumes = resumes if self.starts is None else resumes & ~jnp.asarray(self.starts, bool)[..., 1:]
            return fast_if(~resumes.any(), by_regression, lambda: GaussianLatent.log_prob(self, value))

        return self._unless_gaps(value, by_regression, with_gaps)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        def single(parameters: Parameters, key: Array) -> Array:
            position = windows.positions(parameters["starts"], self.length)
            steps = self._steps(parameters, position)
            noise = jnp.sqrt(steps.variance) * jax.random.normal(key, (self.length,), steps.shift.dtype)

            def step(past: Array, now: tuple[Array, ...]) -> tuple[Array, Array]:
                weights, drive, start = now
                past = jnp.where(start, 0, past)
                value = (weights * past).sum() + drive
                return jnp.append(value, past)[: self.order], value

            drive = jnp.where(steps.possible, steps.shift + noise, jnp.nan)
            return lax.scan(step, steps.weights[0], (steps.weights, drive, position == 0))[1] + parameters["offset"]

        draws = self.expand((*sample_shape, *self.batch_shape))._map(single, key=key)
        if validation.is_concrete(draws) and np.isnan(draws).any():
            raise ValueError(
                "The coefficients are not stationary, so there is no equilibrium. Use start='conditional'."
            )
        return draws
