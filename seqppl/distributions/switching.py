"""The Markov-switching autoregression of one column."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Normal, constraints

from seqppl.distributions import validation
from seqppl.distributions.autoregressive import default_start_sd
from seqppl.distributions.base import Parameters, TimeVarying, constant
from seqppl.distributions.rounded import Rounded
from seqppl.distributions.switching_forms import SwitchingForms
from seqppl.distributions.switching_gaps import SwitchingAcrossGaps
from seqppl.distributions.switching_regression import Equation, SwitchingRegression, error_density
from seqppl.kernels import windows
from seqppl.kernels.gaussian_sum import Steps
from seqppl.kernels.matrices import matmul, vecmat


class _Numbers(SwitchingRegression):
    arg_constraints: ClassVar = {
        "initial": constraints.simplex,
        "transition": constraints.simplex,
        "coefficients": constraints.real_matrix,
        "intercept": constraints.real_vector,
        "noise_sd": constraints.positive,
        "mean": constraints.real_vector,
        "offset": constraints.real,
        "start_sd": constraints.positive,
        "resolution": constraints.real,
    }
    axes: ClassVar = dict(
        zip((*arg_constraints, "origin"), ("K", "KK", "Kp", "K", "K", "K", "", "", "", ""), strict=True)
    )
    mean: Any = None
    coefficients: Array

    @property
    def order(self) -> int:
        return self.coefficients.shape[-1]

    def _deviations(self, parameters: Parameters, y: Array) -> tuple[Array, Array]:
        deviations = (y - parameters["offset"])[:, None] - parameters["mean"]
        position = windows.positions(parameters["starts"], len(y))
        inside = jnp.arange(self.order) < position[:, None]
        return deviations, jnp.where(inside[..., None], windows.lagged(deviations, self.order, position), jnp.nan)

    def _errors(self, parameters: Parameters, now: Array, past: Array) -> tuple[Array, Array]:
        scored = ~(jnp.isnan(now[:, 0]) | jnp.isnan(past[..., 0]).any(1))
        now, past = jnp.where(scored[:, None], now, 0), jnp.where(scored[:, None, None], past, 0)
        # regime_at[lag, k, s] says whether the chain's state s holds regime k at that lag.
        lags = np.arange(self.order + 1).clip(max=self.remembered)
        digits = np.arange(self.states ** (self.remembered + 1)) // self.states ** lags[:, None] % self.states
        regime_at = (digits[:, None] == np.arange(self.states)[:, None]).astype(now.dtype)
        weights = self._by_state(
            jnp.insert(-parameters["coefficients"].mT, 0, 1, axis=-2) / parameters["noise_sd"][..., None, :]
        )
        table = (weights[..., None, :] * regime_at).reshape(*weights.shape[:-2], -1, digits.shape[1])
        terms = jnp.concatenate([(now - parameters["intercept"])[:, None], past], 1).reshape(len(now), -1)
        return matmul(terms, table) if table.ndim == 2 else vecmat(terms, table), scored

    def _log_density(self, parameters: Parameters, now: Array, past: Array) -> Array:
        errors, scored = self._errors(parameters, now, past)
        sd = self._by_state(parameters["noise_sd"])
        terms = error_density(errors * sd, sd, parameters["resolution"][..., None] if self.rounded else None)
        return jnp.where(scored[:, None], terms, 0)

    def _innovations(self, parameters: Parameters, y: Array) -> tuple[Array, Array]:
        errors = self._errors(parameters, *self._deviations(parameters, y))[0]
        sd = self._by_state(parameters["noise_sd"])
        return errors * sd, jnp.broadcast_to(sd, errors.shape)

    def _equation(self, parameters: Parameters) -> Equation:
        level, shape = parameters["offset"][..., None] + parameters["mean"], (self.length, self.states)
        level, shift, sd = (
            jnp.broadcast_to(part, shape)[..., None]
            for part in (level, parameters["intercept"], parameters["noise_sd"])
        )
        return Equation(
            level, jnp.broadcast_to(parameters["coefficients"], (*shape, self.order))[:, :, None], shift, sd[..., None]
        )

    def _recorded(self, y: Array, parameters: Parameters, at: Any = ...) -> Array:
        if not self.rounded:
            return y
        grid = (jnp.broadcast_to(parameters[name], self.length)[at] for name in ("resolution", "origin"))
        return Rounded(Normal(), *grid).nearest(y)


class _NumbersAcrossGaps(SwitchingAcrossGaps, _Numbers):
    axes: ClassVar = _Numbers.axes

    def _steps(self, parameters: Parameters, y: Array, first: Array, age: Array, seen: Array, starts: Array) -> Steps:
        now, past = self._deviations(parameters, y)
        modelled, observed = (age >= self.order)[:, None], ~jnp.isnan(y)
        start_variance = jnp.broadcast_to(parameters["start_sd"][..., None] ** 2, now.shape)
        return Steps(
            log_moves=self._log_moves(parameters, starts),
            weights=jnp.where(modelled[..., None], parameters["coefficients"], 0),
            shift=jnp.where(modelled, parameters["intercept"], jnp.nan_to_num(first)[:, None] - parameters["mean"]),
            variance=jnp.where(modelled, parameters["noise_sd"] ** 2, start_variance),
            value=jnp.where(observed[:, None], now, 0),
            past=jnp.where(jnp.isnan(past), 0, past),
            observed=observed,
            scored=observed & (seen >= self.order),
            resolution=jnp.broadcast_to(parameters["resolution"], y.shape) if self.rounded else None,
        )


class SwitchingAutoregressive(SwitchingForms, _Numbers):
    """An autoregression whose parameters follow a hidden Markov chain z, which is summed out.

        d[t] = y[t] - offset - mean[z[t]]
        d[t] = intercept[z[t]] + sum of coefficients[z[t], i] d[t-1-i] + N(0, noise_sd[z[t]])

    The first p observed values are taken as given, and every later one is scored. Missing values are integrated out
    by a Gaussian-sum filter over the last `window` regimes. It is exact wherever that many steps span a gap, the p
    observed values in a row that end it and, if the mean switches, the p before it.

    Args:
        initial: (K,), the distribution of the regime at the first value.
        transition: (K, K).
        coefficients: (K, p), the most recent lag first. p may be 0.
        intercept, noise_sd: (K,).
        length: the number of time steps.
        mean: (K,), for Hamilton's model. The filter then runs over the last p + 1 regimes.
        offset: a number.
        start_sd: a value that is missing among the first p is N(the first value, start_sd). By default it is 100 times
            the mean of `noise_sd`.
        resolution, origin: if given, each value is rounded to the nearest of `origin + k resolution` before later ones
            look back at it. It is scored as in `Rounded`.
        starts: see `SequenceDistribution`.

    Every parameter may be `TimeVarying`.

    Example:
        >>> from seqppl.distributions import SwitchingAutoregressive
        >>> chain = [0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]]
        >>> law = SwitchingAutoregressive(*chain, [[0.5], [0.5]], [0.0, 5.0], [1.0, 1.0], length=3)
        >>> law.viterbi([0.0, 0.1, 5.2]).states.tolist()
        [0, 0, 1]
    """

    axes: ClassVar = _Numbers.axes
    _forms = _Numbers, _NumbersAcrossGaps

    def __init__(
        self,
        initial: Any,
        transition: Any,
        coefficients: Any,
        intercept: Any,
        noise_sd: Any,
        *,
        length: int,
        mean: Any = None,
        offset: Any = 0,
        start_sd: Any = None,
        resolution: Any = None,
        origin: Any = None,
        starts: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        self.remembered = 0 if mean is None else np.shape(constant(coefficients))[-1]
        if mean is None:
            mean = np.zeros(np.shape(constant(initial))[-1:], np.int8)
        if start_sd is None:
            each = default_start_sd(constant(noise_sd))
            start_sd = each.mean(-1) if each.ndim else each
            start_sd = TimeVarying(start_sd) if isinstance(noise_sd, TimeVarying) else start_sd
        self.rounded = resolution is not None
        if origin is not None and not self.rounded:
            raise ValueError("origin places the grid to which values are rounded. Give its step too, as resolution=.")
        if self.rounded and validation.is_concrete(resolution):
            validation.require_positive("resolution", np.asarray(constant(resolution), float))
        grid = (0 if value is None else value for value in (resolution, origin))
        values = (initial, transition, coefficients, intercept, noise_sd, mean, offset, start_sd, *grid)
        super().__init__(
            dict(zip(self.axes, values, strict=True)), length=length, starts=starts, validate_args=validate_args
        )
