"""The Markov-switching autoregression of several columns."""

import math
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints

from seqppl.distributions import validation
from seqppl.distributions.base import Parameters, TimeVarying, constant
from seqppl.distributions.switching_forms import SwitchingForms
from seqppl.distributions.switching_gaps import SwitchingAcrossGaps
from seqppl.distributions.switching_regression import Equation, SwitchingRegression
from seqppl.distributions.vector_autoregressive import opening_spreads
from seqppl.kernels import windows
from seqppl.kernels.autodiff import safe_log
from seqppl.kernels.gaussian_sum import Steps
from seqppl.kernels.matrices import covariance_root, diagonal, inverse_root, matmul, matvec


def _side_by_side(coefficients: Array) -> Array:
    """(..., p, E, E) as one matrix, which multiplies the last p rows laid end to end."""
    coefficients = jnp.swapaxes(coefficients, -3, -2)
    return coefficients.reshape(*coefficients.shape[:-2], -1)


def _times_rows(matrices: Array, rows: Array) -> Array:
    """Each regime's matrix, which may vary over time, times each row: (T, K, E)."""
    if matrices.ndim == 4:
        return matvec(matrices, rows[:, None])
    return matmul(rows, matrices.reshape(-1, rows.shape[1]).T).reshape(len(rows), *matrices.shape[:2])


class _Rows(SwitchingRegression):
    arg_constraints: ClassVar = {
        "initial": constraints.simplex,
        "transition": constraints.simplex,
        "coefficients": constraints.real_matrix,
        "intercept": constraints.real_matrix,
        "noise_cov": constraints.positive_definite,
        "offset": constraints.real_vector,
        "start_sd": constraints.positive,
        "late_sd": constraints.positive,
    }
    axes: ClassVar = dict(zip(arg_constraints, ("K", "KK", "KpEE", "KE", "KEE", "E", "E", "E"), strict=True))
    coefficients: Array

    @property
    def order(self) -> int:
        return self.coefficients.shape[-3]

    def value_shape(self) -> tuple[int, ...]:
        return self.coefficients.shape[-1:]

    def _deviations(self, parameters: Parameters, y: Array) -> tuple[Array, Array]:
        now, position = y - parameters["offset"], windows.positions(parameters["starts"], len(y))
        inside = jnp.arange(self.order) < position[:, None]
        past = jnp.where(inside[..., None], windows.lagged(now, self.order, position), jnp.nan).reshape(len(y), -1, 1)
        return now, jnp.broadcast_to(past, (*past.shape[:2], self.states))

    def _residuals(self, parameters: Parameters, now: Array, past: Array) -> tuple[Array, Array]:
        scored = ~(jnp.isnan(now).any(1) | jnp.isnan(past[..., 0]).any(1))
        now, past = (jnp.where(scored[:, None], part, 0) for part in (now, past[..., 0]))
        return now[:, None] - parameters["intercept"] - _times_rows(
            _side_by_side(parameters["coefficients"]), past
        ), scored

    def _errors(self, parameters: Parameters, now: Array, past: Array) -> tuple[Array, Array]:
        residuals, scored = self._residuals(parameters, now, past)
        return matvec(inverse_root(parameters["noise_cov"]), residuals), scored

    def _log_density(self, parameters: Parameters, now: Array, past: Array) -> Array:
        errors, scored = self._errors(parameters, now, past)
        terms = -safe_log(diagonal(covariance_root(parameters["noise_cov"]))) - (errors**2 + math.log(2 * math.pi)) / 2
        # A singular covariance has no density.
        return jnp.where(scored[:, None], jnp.where(jnp.isposinf(terms), jnp.nan, terms).sum(-1), 0)

    def _innovations(self, parameters: Parameters, y: Array) -> tuple[Array, Array]:
        residuals = self._residuals(parameters, *self._deviations(parameters, y))[0]
        return residuals.mT, jnp.broadcast_to(jnp.sqrt(diagonal(parameters["noise_cov"])), residuals.shape).mT

    def _equation(self, parameters: Parameters) -> Equation:
        shape, weights = (self.length, self.states, *self.value_shape()), _side_by_side(parameters["coefficients"])
        return Equation(
            jnp.broadcast_to(parameters["offset"][..., None, :], shape),
            jnp.broadcast_to(weights, (*shape, weights.shape[-1])),
            jnp.broadcast_to(parameters["intercept"], shape),
            jnp.broadcast_to(covariance_root(parameters["noise_cov"]), (*shape, shape[-1])),
        )


class _RowsAcrossGaps(SwitchingAcrossGaps, _Rows):
    axes: ClassVar = _Rows.axes

    def _steps(self, parameters: Parameters, y: Array, first: Array, age: Array, seen: Array, starts: Array) -> Steps:
        """The first p rows have the law that `conditional_problem` gives them."""
        (now, past), observed, weights = (
            self._deviations(parameters, y),
            ~jnp.isnan(y),
            _side_by_side(parameters["coefficients"]),
        )
        modelled, newest = (age >= self.order)[:, None, None], jnp.eye(y.shape[1], weights.shape[-1], dtype=y.dtype)
        walks = ~observed & jnp.isnan(first) & (age > 0)[:, None]
        opening_sd = jnp.where(~observed & (age == 0)[:, None], parameters["late_sd"], parameters["start_sd"])
        opening_cov = opening_sd[:, None, :, None] ** 2 * newest[:, : y.shape[1]]
        shift = jnp.where(modelled, parameters["intercept"], jnp.nan_to_num(first)[:, None])
        return Steps(
            log_moves=self._log_moves(parameters, starts),
            weights=jnp.where(modelled[..., None], weights, walks[:, None, :, None] * newest),
            shift=shift,
            variance=jnp.where(modelled[..., None], parameters["noise_cov"], opening_cov),
            value=jnp.broadcast_to(jnp.where(observed, now, 0)[:, None], shift.shape),
            past=jnp.where(jnp.isnan(past), 0, past),
            observed=observed,
            scored=observed.any(1) & (seen >= weights.shape[-1]),
            resolution=None,
        )


class SwitchingVectorAutoregressive(SwitchingForms, _Rows):
    """A vector autoregression whose parameters follow a hidden Markov chain z, which is summed out.

        z[t] ~ transition[z[t-1]]
        y[t] = intercept[z[t]] + sum of coefficients[z[t], i] y[t-1-i] + N(0, noise_cov[z[t]])

    The first rows are taken as given, until they hold p E observed values. Missing entries are integrated out by the
    filter of `SwitchingAutoregressive`, for which any row that is not whole is a gap.

    Args:
        initial: (K,), the distribution of the regime at the first row.
        transition: (K, K).
        coefficients: (K, p, E, E), the most recent lag first; a row for each equation. p is at least 1.
        intercept: (K, E).
        noise_cov: (K, E, E).
        length: the number of time steps.
        offset, start_sd, late_sd: (E,), as in `VectorAutoregressive`. Their defaults follow the mean of `noise_cov`.
        starts: see `SequenceDistribution`.

    Every parameter may be `TimeVarying`.

    Example:
        >>> import numpy as np
        >>> from seqppl.distributions import SwitchingVectorAutoregressive
        >>> chain = [0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]]
        >>> regimes = [[np.eye(2) / 2]] * 2, [[0.0, 0.0], [5.0, 5.0]], [np.eye(2)] * 2
        >>> law = SwitchingVectorAutoregressive(*chain, *regimes, length=3)
        >>> law.viterbi([[0.0, 0.0], [0.1, -0.3], [5.2, 4.6]]).states.tolist()
        [0, 0, 1]
    """

    axes: ClassVar = _Rows.axes
    _forms = _Rows, _RowsAcrossGaps

    def __init__(
        self,
        initial: Any,
        transition: Any,
        coefficients: Any,
        intercept: Any,
        noise_cov: Any,
        *,
        length: int,
        offset: Any = None,
        start_sd: Any = None,
        late_sd: Any = None,
        starts: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        self.remembered, self.rounded = 0, False
        if np.shape(constant(coefficients))[-3:-2] == (0,):
            raise ValueError("coefficients has no lags. Without them, use HiddenMarkov with a MultivariateNormal.")
        if offset is None:
            offset = np.zeros(np.shape(constant(intercept))[-1:], np.int8)
        cov: Any = constant(noise_cov)
        cov = np.asarray(cov) if validation.is_concrete(cov) else jnp.asarray(cov)
        pooled = cov.mean(-3) if cov.ndim > 2 else cov
        spreads = opening_spreads(
            TimeVarying(pooled) if isinstance(noise_cov, TimeVarying) else pooled, start_sd, late_sd
        )
        values = (initial, transition, coefficients, intercept, noise_cov, offset, *spreads)
        super().__init__(
            dict(zip(self.axes, values, strict=True)), length=length, starts=starts, validate_args=validate_args
        )

    def step_cost(self, *, gaps: bool) -> int:
        return super().step_cost(gaps=gaps) * self.coefficients.shape[-1] ** 2
