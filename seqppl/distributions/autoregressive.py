"""The autoregression."""

import math
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.distributions import constraints

from seqppl.distributions import validation
from seqppl.distributions.base import Parameters, TimeVarying
from seqppl.distributions.gaussian_latent import GaussianLatent, Problem
from seqppl.distributions.visible_gaussian import VisibleGaussian
from seqppl.kernels import gaussian, windows
from seqppl.kernels.autoregression import short_history_predictors
from seqppl.kernels.matrices import matmul


class _Steps(NamedTuple):
    """y[t] - offset ~ N(weights[t] . past + shift[t], variance[t]) at every t, the first ones included."""

    weights: Array
    shift: Array
    variance: Array
    possible: Array


def companion_problem(y: Array, offset: Array, weights: Array, shift: Array, cov: Array) -> Problem:
    """y[t] ~ N(weights . past + shift, cov) as a system whose state is the last p rows of y, less `offset`."""
    outputs, size = weights.shape[-2:]
    newest = jnp.eye(size, outputs, dtype=y.dtype)
    transition = matmul(newest, weights) + jnp.eye(size, k=-outputs, dtype=y.dtype)
    shift = jnp.pad(jnp.broadcast_to(shift, y.shape), ((0, 0), (0, size - outputs)))
    cov = jnp.pad(jnp.broadcast_to(cov, (*y.shape, outputs)), ((0, 0), (0, size - outputs), (0, size - outputs)))
    system = gaussian.System(shift[0], cov[0], transition, shift, cov, newest.T, jnp.zeros((outputs, outputs), y.dtype))
    return Problem(system, y, offset)


def conditional_problem(
    y: Array,
    offset: Array,
    weights: Array,
    shift: Array,
    cov: Array,
    start_sd: Array,
    position: Array,
    *,
    mean: Array | float = 0.0,
    late_sd: Array | float = 0.0,
) -> Problem:
    """`companion_problem`, given the opening of each sequence; see `windows.Opening`.

    An observed value of the first p rows enters the state without noise, and a missing one lies within `start_sd` of
    the first row. A column that the first row lacks begins within `late_sd` of zero, and takes steps of `start_sd`.
    The equation holds for y - mean.
    """
    outputs, size = weights.shape[-2:]
    missing = jnp.isnan(y)
    age, seen, determined = windows.opening(~missing, size // outputs, position)
    modelled = (age >= size // outputs)[:, None]
    first, newest = windows.first_row(y, age), jnp.eye(outputs, size, dtype=y.dtype)
    walks = missing & jnp.isnan(first) & (age > 0)[:, None]
    start_cov = (
        jnp.where(missing, jnp.where(age[:, None] == 0, late_sd, start_sd) ** 2, 0)[..., None] * newest[:, :outputs]
    )
    problem = companion_problem(
        jnp.where(modelled, y - mean, jnp.nan),
        jnp.where(missing & ((age < 0) | ~determined)[:, None], jnp.nan, offset + mean),
        jnp.where(modelled[..., None], weights, walks[..., None] * newest),
        jnp.where(modelled, shift, jnp.where(missing, jnp.nan_to_num(first), y) - mean),
        jnp.where(modelled[..., None], cov, start_cov),
    )
    # A single first value is observed by definition.
    return problem if size == 1 else problem._replace(given=seen < size)


def default_start_sd(noise_sd: Any) -> Any:
    """Wide enough for the steps of a series far smoother than a random walk."""
    if isinstance(noise_sd, TimeVarying):
        return TimeVarying(default_start_sd(noise_sd.value))
    return 100 * (np.asarray(noise_sd) if validation.is_concrete(noise_sd) else jnp.asarray(noise_sd))


class Autoregressive(VisibleGaussian):
    """y[t] = intercept + sum of coefficients[i] y[t-1-i] + N(0, noise_sd). Gaps are integrated out.

    Args:
        coefficients: (p,), the most recent lag first.
        intercept: a number.
        noise_sd: a positive number.
        length: the number of time steps.
        start: "stationary" gives the exact likelihood of a process in equilibrium, which is -inf if there is
            none. "conditional" takes the first p observed values as given; `sample` then starts from zeros.
        offset: the equation holds for y - offset. This sets the mean, or a regression, directly.
        start_sd: if conditional, a value that is missing among the first p is N(the first value, start_sd). By
            default it is 100 times `noise_sd`.
        starts: see `SequenceDistribution`.

    Every parameter may be `TimeVarying`.

    Example:
        >>> from seqppl.distributions import Autoregressive
        >>> law = Autoregressive([0.5], 0.0, 1.0, length=2, start="conditional")
        >>> round(float(law.log_prob([2.0, 1.0])), 3)
        -0.919
    """

    arg_constraints: ClassVar = {
        "coefficients": constraints.real_vector,
        "intercept": constraints.real,
        "noise_sd": constraints.positive,
        "offset": constraints.real,
        "start_sd": constraints.positive,
    }
    axes: ClassVar = {"coefficients": "p"}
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
        start_sd: Any = None,
        starts: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        if start not in ("stationary", "conditional"):
            raise ValueError(f"start must be 'stationary' or 'conditional'; got {start!r}.")
        if start == "stationary" and start_sd is not None:
            raise ValueError("start_sd is for start='conditional'. A stationary process has its own first values.")
        self.start = start
        start_sd = default_start_sd(noise_sd) if start_sd is None else start_sd
        parameters = dict(zip(self.axes, (coefficients, intercept, noise_sd, offset, start_sd), strict=True))
        super().__init__(parameters, length=length, starts=starts, validate_args=validate_args)

    @property
    def order(self) -> int:
        return self.coefficients.shape[-1]

    @property
    def conditioned_on(self) -> int:
        return self.order if self.start == "conditional" else 0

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

        weights = jnp.pad(steps.weights, ((0, 0), (0, int(self.order == 0))))[:, None]
        # With no stationary law nothing has variance, so that every observation is impossible.
        variance = jnp.where(steps.possible.all(), steps.variance, 0)[:, None, None]
        equation = y[:, None], offset[:, None], weights, steps.shift[:, None], variance
        if resumed or self.start == "stationary" or not self.order:
            return companion_problem(*equation)
        return conditional_problem(*equation, parameters["start_sd"][..., None], position)

    def _shown(self, problem: Problem, y: Array, states: Array) -> Array:
        return states[:, :1] + problem.offset

    def log_prob(self, value: Any) -> Array:
        def by_regression() -> Array:
            return self._map(self._complete_terms, (self._values(value), 1)).sum(-1)

        # Nothing depends on a gap at the end of a sequence, such as a backtest's future, so it needs no filter.
        return self._unless_broken(value, by_regression, lambda: GaussianLatent.log_prob(self, value))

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
