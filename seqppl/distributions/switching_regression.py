"""The Markov-switching autoregression where every lag is observed, so that it is a hidden Markov model."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr, ndtri
from numpyro.distributions import Normal, constraints

from seqppl.distributions.base import Parameters
from seqppl.distributions.discrete_latent import DiscreteLatent
from seqppl.distributions.emission import normal_scores
from seqppl.distributions.rounded import Rounded
from seqppl.distributions.switching_future import SwitchingFuture, choose
from seqppl.kernels import discrete, gaussian_sum, windows
from seqppl.kernels.autodiff import log_sum_exp
from seqppl.kernels.matrices import matmul, vecmat

_CELLS_AT_ONCE = 2**16


def error_density(error: Array, sd: Array, resolution: Array | None) -> Array:
    if resolution is None:
        return -((error / sd) ** 2 + math.log(2 * math.pi)) / 2 - jnp.log(sd)
    return Rounded(Normal(0, sd, validate_args=False), resolution, validate_args=False).log_prob(error)


class SwitchingRegression(DiscreteLatent):
    """The queries of `SwitchingAutoregressive` for sequences in which no gap lies between two observed values."""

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
    hidden = markov = True
    pytree_aux_fields = ("remembered", "rounded")
    mean: Any = None
    # How many earlier regimes the chain's own state holds.
    remembered: int
    rounded: bool
    coefficients: Array

    @property
    def order(self) -> int:
        return self.coefficients.shape[-1]

    @property
    def conditioned_on(self) -> int:
        return self.order

    def _chain(self, parameters: Parameters) -> discrete.Chain:
        initial, transition = parameters["initial"], parameters["transition"]
        copies = self.states**self.remembered
        # The regimes before the first value are set to 0. They have left the window by the first scored value.
        padding = [(0, 0)] * (initial.ndim - 1) + [(0, self.states * (copies - 1))]
        return discrete.Chain(jnp.pad(initial, padding), jnp.tile(transition, (copies, 1)), parameters["starts"])

    def _shown_states(self, states: Array) -> Array:
        return states % self.states

    def _by_state(self, values: Array) -> Array:
        """From a last axis over regimes to one over the chain's own states."""
        return jnp.tile(values, self.states**self.remembered)

    def _deviations(self, parameters: Parameters, y: Array) -> tuple[Array, Array]:
        """d[t, k] in each regime, and d[t, lag, k] at the lags; NaN where it is not known."""
        deviations = (y - parameters["offset"])[:, None] - parameters["mean"]
        position = windows.positions(parameters["starts"], len(y))
        inside = jnp.arange(self.order) < position[:, None]
        return deviations, jnp.where(inside[..., None], windows.lagged(deviations, self.order, position), jnp.nan)

    def _errors(self, parameters: Parameters, now: Array, past: Array) -> tuple[Array, Array]:
        """The standardised error in each of the chain's states, and whether each time is scored."""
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

    def _over(self, function: Any, y: Any) -> Any:
        return self._map(
            lambda parameters, y: function(parameters, *self._deviations(parameters, y)), (self._values(y), 1)
        )

    def _log_emission(self, y: Any) -> Array:
        return self._over(self._log_density, y)

    def _scored(self, y: Any) -> Array:
        return self._over(self._errors, y)[1]

    def _innovations(self, parameters: Parameters, y: Array) -> tuple[Array, Array]:
        """The one-step error and its spread, in each of the chain's states."""
        errors = self._errors(parameters, *self._deviations(parameters, y))[0]
        sd = self._by_state(parameters["noise_sd"])
        return errors * sd, jnp.broadcast_to(sd, errors.shape)

    def residual_bounds(self, y: Any) -> tuple[Array, Array]:
        def single(parameters: Parameters, y: Array, predicted: Array) -> list[Array]:
            (error, sd), half = self._innovations(parameters, y), parameters["resolution"][..., None] / 2
            return [normal_scores((predicted * ndtr((error + side * half) / sd)).sum(-1)) for side in (-1, 1)]

        bounds = self._map(single, (self._values(y), 1), (self._predicted(y), 2))
        low, high = (jnp.where(self._scored(y), bound, jnp.nan) for bound in bounds)
        return low, high

    def leave_one_out(self, y: Any) -> Array:
        return self._over(self._leave_one_out, y) if self.order else super().leave_one_out(y)

    def _leave_one_out(self, parameters: Parameters, now: Array, past: Array) -> Array:
        return self._left_out(parameters, now, past, lambda t, log_weight, *_: -log_sum_exp(log_weight))

    def sample_left_out(self, key: Array, y: Any) -> Array:
        def single(parameters: Parameters, y: Array, key: Array) -> Array:
            def shift(t: Array, log_weight: Array, precision: Array, slope: Array) -> Array:
                choice_key, noise_key = jax.random.split(jax.random.fold_in(key, t))
                k = jax.random.categorical(choice_key, log_weight)
                return jax.random.normal(noise_key, (), y.dtype) / jnp.sqrt(precision[k]) - slope[k] / precision[k]

            return y + self._left_out(parameters, *self._deviations(parameters, y), shift)

        return self._map(single, (self._values(y), 1), key=key)

    def _left_out(self, parameters: Parameters, now: Array, past: Array, answer: Any) -> Array:
        """`answer(t, log_weight, precision, slope)` of the Gaussian mixture that is y[t] given every other y.

        y[t] enters the errors at t to t + p, so given those regimes it is Gaussian, with mean y[t] - slope / precision.
        Their weight is their posterior over p(y[t] | other y, regimes), and the weights sum to 1 / p(y[t] | other y).
        """
        chain, length = self._chain(parameters), len(now)
        errors, scored = self._errors(parameters, now, past)
        log_smoothed, log_moves = discrete.log_path_posterior(chain, self._log_density(parameters, now, past))
        sd = jnp.broadcast_to(self._by_state(parameters["noise_sd"]), errors.shape)
        weights = jnp.broadcast_to(parameters["coefficients"], (length, self.states, self.order))

        def at(t: Array) -> Array:
            state = jnp.arange(chain.states)
            log_weight, precision, slope = log_smoothed[t], sd[t] ** -2, errors[t] / sd[t]
            for lag in range(self.order):
                later = jnp.minimum(t + lag + 1, length - 1)
                counts = (t + lag + 1 < length) & scored[later]
                # Where the later value does not count, any distribution over its regime will do.
                log_weight = (
                    log_weight[:, None] + jnp.where(counts, log_moves[later][state], -math.log(self.states))
                ).ravel()
                state = ((state[:, None] * self.states + jnp.arange(self.states)) % chain.states).ravel()
                pull = jnp.where(counts, -weights[later, state % self.states, lag] / sd[later, state], 0)
                precision = precision.repeat(self.states) + pull**2
                slope = slope.repeat(self.states) + pull * errors[later, state]
            log_density = (jnp.log(precision / (2 * math.pi)) - slope**2 / precision) / 2
            return answer(t, log_weight - log_density, precision, slope)

        batch = max(1, min(length, _CELLS_AT_ONCE // (chain.states * self.states**self.order)))
        return jnp.where(scored, lax.map(at, jnp.arange(length), batch_size=batch), jnp.nan)

    def _along(self, parameters: Parameters, name: str, states: Array) -> Array:
        """A parameter at each time, along a path of regimes."""
        values, states = parameters[name], states.astype(int)
        return values[jnp.arange(len(states)), states] if name in self.varying else values[states]

    def _recorded(self, y: Array, resolution: Array, origin: Array) -> Array:
        return Rounded(Normal(), resolution, origin).nearest(y) if self.rounded else y

    def _fill(self, key: Array, states: Array, y: Array, before_start: float) -> Array:
        """Run the recursion forward along a path of regimes, wherever y is missing."""

        def single(parameters: Parameters, states: Array, y: Array, key: Array) -> Array:
            def along(name: str) -> Array:
                return self._along(parameters, name, states)

            def step(past: Array, now: tuple[Array, ...]) -> tuple[Array, Array]:
                weights, drive, level, seen, start, *grid = now
                past = jnp.where(start, before_start, past)
                value = jnp.where(jnp.isnan(seen), self._recorded(level + (weights * past).sum() + drive, *grid), seen)
                return jnp.append(value - level, past)[: self.order], value

            inputs = (
                along("coefficients"),
                along("intercept") + along("noise_sd") * jax.random.normal(key, y.shape, y.dtype),
                parameters["offset"] + along("mean"),
                y,
                windows.positions(parameters["starts"], len(y)) == 0,
                *(jnp.broadcast_to(parameters[name], y.shape) for name in ("resolution", "origin")),
            )
            return lax.scan(step, jnp.zeros(self.order, y.dtype), inputs)[1]

        return self._map(single, (states, 1), (y, 1), key=key)

    def _before(self, parameters: Parameters, y: Array, rows: Array) -> gaussian_sum.Mixture:
        """The law of the last regimes and deviations, just before each of these rows."""
        log_probs, past = self._run(discrete.filter, y).log_probs[rows - 1], self._deviations(parameters, y)[1][rows]
        points: Any = jax.vmap(lambda *own: gaussian_sum.points(*own, log_probs.shape[1]))(log_probs, past)
        return points._replace(cov=None)

    def continuation(self, y: Any, rows: Array) -> SwitchingFuture:
        """The law of `rows`: runs of steps that each begin just after the last observed value of a sequence."""
        parameters, y, places = self._map(dict), self._values(y), jnp.arange(len(rows))
        begins = jnp.diff(rows, prepend=-2) != 1
        run = 0 * places if self.starts is None else lax.cummax(jnp.where(begins, places, 0))

        def at_rows(name: str) -> Array:
            value = parameters[name]
            return value[rows] if name in self.varying else jnp.broadcast_to(value, (len(rows), *value.shape))

        resolution, origin = at_rows("resolution"), at_rows("origin")
        return SwitchingFuture(
            self._before(parameters, y, rows[:1] if self.starts is None else rows[run]),
            run,
            *map(at_rows, ("transition", "coefficients", "intercept", "noise_sd")),
            level=at_rows("offset")[:, None] + at_rows("mean"),
            recorded=lambda value, t: self._recorded(value, resolution[t], origin[t]),
        )

    def fresh(self, key: Array, y: Any) -> Array:
        """A new value from each time's smoothed regimes and observed lags; a value that is not scored stays."""

        def single(parameters: Parameters, y: Array, probs: Array, key: Array) -> Array:
            uniform = jax.random.uniform(key, (2, len(y)), y.dtype, jnp.finfo(y.dtype).eps)
            state = choose(probs, uniform[0])
            error, sd = (part[jnp.arange(len(y)), state] for part in self._innovations(parameters, y))
            return self._recorded(y - error + sd * ndtri(uniform[1]), parameters["resolution"], parameters["origin"])

        y = self._values(y)
        return jnp.where(self._scored(y), self._map(single, (y, 1), (self._run(discrete.smooth, y)[0], 2), key=key), y)

    def replicate(self, key: Array, y: Any) -> Array:
        """The values that are taken as given say nothing of the regimes, whose path is therefore the prior's."""
        y, (path_key, noise_key) = self._values(y), jax.random.split(key)
        path = self.expand(y.shape[:-1])._prior_path(path_key, ())
        return self._fill(noise_key, path, jnp.where(self._scored(y), jnp.nan, y), jnp.nan)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """The deviations before the first value are taken to be zero."""
        path_key, noise_key = jax.random.split(key)
        return self._fill(noise_key, self._prior_path(path_key, sample_shape), jnp.full(self.length, jnp.nan), 0.0)

    def impute(self, key: Array, y: Any) -> Array:
        """Missing values end their sequences, so each is drawn given the values before it."""
        path_key, noise_key = jax.random.split(key)
        return self._fill(noise_key, self.sample_states(path_key, y), self._values(y), jnp.nan)
