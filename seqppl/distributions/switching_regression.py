"""A Markov-switching autoregression where every lag is observed, so that it is a hidden Markov model."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtr, ndtri
from numpyro.distributions import Normal

from seqppl.distributions.base import Parameters
from seqppl.distributions.discrete_latent import DiscreteLatent
from seqppl.distributions.emission import normal_scores
from seqppl.distributions.rounded import Rounded
from seqppl.distributions.switching_future import SwitchingFuture, choose
from seqppl.kernels import discrete, gaussian_sum, windows
from seqppl.kernels.autodiff import log_sum_exp
from seqppl.kernels.matrices import diagonal, inverse_root, invert_lower, matmul, matvec, vecmat

_CELLS_AT_ONCE = 2**16


def error_density(error: Array, sd: Array, resolution: Array | None) -> Array:
    if resolution is None:
        return -((error / sd) ** 2 + math.log(2 * math.pi)) / 2 - jnp.log(sd)
    return Rounded(Normal(0, sd, validate_args=False), resolution, validate_args=False).log_prob(error)


class Equation(NamedTuple):
    """y[t] - level = weights . (the lags, each less its level) + shift + root noise, by time and regime."""

    level: Array  # (T, K, E)
    weights: Array  # (T, K, E, p E)
    shift: Array  # (T, K, E)
    root: Array  # (T, K, E, E)

    def along(self, states: Array) -> "Equation":
        return Equation(*(part[jnp.arange(len(states)), states.astype(int)] for part in self))


class SwitchingRegression(DiscreteLatent):
    """The queries for sequences in which no gap lies between two observed values, be those numbers or rows.

    A subclass writes the equation, in the methods that come first here. With rows of E entries, the lags lie side by
    side, and an error or its spread has an axis over the entries before that over the chain's states.
    """

    hidden = markov = True
    pytree_aux_fields = ("remembered", "rounded")
    # How many earlier regimes the chain's own state holds.
    remembered: int
    rounded: bool

    @property
    def order(self) -> int:
        raise NotImplementedError

    def _deviations(self, parameters: Parameters, y: Array) -> tuple[Array, Array]:
        """What the equation describes at each time, and d[t, lag, k] at the lags; NaN where it is not known."""
        raise NotImplementedError

    def _errors(self, parameters: Parameters, now: Array, past: Array) -> tuple[Array, Array]:
        """The whitened error in each of the chain's states, (T, S) or (T, S, E), and whether each time is scored."""
        raise NotImplementedError

    def _log_density(self, parameters: Parameters, now: Array, past: Array) -> Array:
        raise NotImplementedError

    def _innovations(self, parameters: Parameters, y: Array) -> tuple[Array, Array]:
        """The one-step error and its spread, in each of the chain's states."""
        raise NotImplementedError

    def _equation(self, parameters: Parameters) -> Equation:
        raise NotImplementedError

    def _recorded(self, y: Array, parameters: Parameters, at: Any = ...) -> Array:
        """Values as they are written down, at all times or at these."""
        return y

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

    def _over(self, function: Any, y: Any) -> Any:
        return self._each(lambda parameters, y: function(parameters, *self._deviations(parameters, y)), y)

    def _each(self, function: Any, y: Any, *others: tuple[Array, int], key: Array | None = None) -> Any:
        return self._map(function, (self._values(y), self.event_dim), *others, key=key)

    def _by_entry(self, flags: Array) -> Array:
        """Flags for each time, shaped to go with the values."""
        return jnp.expand_dims(flags, tuple(range(1 - self.event_dim, 0)))

    def _log_emission(self, y: Any) -> Array:
        return self._over(self._log_density, y)

    def _scored(self, y: Any) -> Array:
        return self._over(self._errors, y)[1]

    def leave_one_out(self, y: Any) -> Array:
        return self._over(self._leave_one_out, y) if self.order else super().leave_one_out(y)

    def _leave_one_out(self, parameters: Parameters, now: Array, past: Array) -> Array:
        return self._left_out(parameters, now, past, lambda t, log_weight, *_: -log_sum_exp(log_weight))

    def _before(self, parameters: Parameters, y: Array, rows: Array) -> gaussian_sum.Mixture:
        """The law of the last regimes and deviations, just before each of these rows."""
        log_probs, past = self._run(discrete.filter, y).log_probs[rows - 1], self._deviations(parameters, y)[1][rows]
        points: Any = jax.vmap(partial(gaussian_sum.points, components=log_probs.shape[1]))(log_probs, past)
        return points._replace(cov=None)

    def sample_left_out(self, key: Array, y: Any) -> Array:
        def single(parameters: Parameters, y: Array, key: Array) -> Array:
            def shift(t: Array, log_weight: Array, inverse: Array, distance: Array) -> Array:
                choice_key, noise_key = jax.random.split(jax.random.fold_in(key, t))
                k = jax.random.categorical(choice_key, log_weight)
                return vecmat(jax.random.normal(noise_key, distance.shape[1:], y.dtype) - distance[k], inverse[k])

            return y + self._left_out(parameters, *self._deviations(parameters, y), shift).reshape(y.shape)

        return self._each(single, y, key=key)

    def _left_out(self, parameters: Parameters, now: Array, past: Array, answer: Any) -> Array:
        """`answer(t, log_weight, inverse, distance)` of the Gaussian mixture that is y[t] given every other y.

        y[t] enters the errors at t to t + p, so given those regimes it is y[t] + inverse' (noise - distance). Their
        weight is their posterior over p(y[t] | other y, regimes), and the weights sum to 1 / p(y[t] | other y).
        """
        chain, length, equation = self._chain(parameters), len(now), self._equation(parameters)
        errors, scored = self._errors(parameters, now, past)
        errors, whitener = errors.reshape(length, chain.states, -1), invert_lower(equation.root)
        pulls, entries = -matmul(whitener, equation.weights), errors.shape[-1]
        log_smoothed, log_moves = discrete.log_path_posterior(chain, self._log_density(parameters, now, past))

        def at(t: Array) -> Array:
            state = jnp.arange(chain.states)
            log_weight, pull = log_smoothed[t], whitener[t, state % self.states]
            precision, slope = matmul(pull.mT, pull), vecmat(errors[t], pull)
            for lag in range(self.order):
                later = jnp.minimum(t + lag + 1, length - 1)
                counts = (t + lag + 1 < length) & scored[later]
                # Where the later value does not count, any distribution over its regime will do.
                log_weight = (
                    log_weight[:, None] + jnp.where(counts, log_moves[later][state], -math.log(self.states))
                ).ravel()
                state = ((state[:, None] * self.states + jnp.arange(self.states)) % chain.states).ravel()
                pull = jnp.where(counts, pulls[later, state % self.states, :, lag * entries : (lag + 1) * entries], 0)
                precision = precision.repeat(self.states, 0) + matmul(pull.mT, pull)
                slope = slope.repeat(self.states, 0) + vecmat(errors[later, state], pull)
            inverse = inverse_root(precision)
            distance = matvec(inverse, slope)
            log_density = -(jnp.log(diagonal(inverse)) + (distance**2 + math.log(2 * math.pi)) / 2).sum(-1)
            return answer(t, log_weight - log_density, inverse, distance)

        batch = max(1, min(length, _CELLS_AT_ONCE // (chain.states * self.states**self.order * entries**2)))
        found = lax.map(at, jnp.arange(length), batch_size=batch)
        return jnp.where(scored, found.T, jnp.nan).T

    def residual_bounds(self, y: Any) -> tuple[Array, Array]:
        def single(parameters: Parameters, y: Array, predicted: Array) -> list[Array]:
            error, sd = self._innovations(parameters, y)
            half = parameters["resolution"][..., None] / 2 if self.rounded else 0
            predicted = predicted if y.ndim == 1 else predicted[:, None]
            return [normal_scores((predicted * ndtr((error + side * half) / sd)).sum(-1)) for side in (-1, 1)]

        scored = self._by_entry(self._scored(y))
        low, high = (jnp.where(scored, bound, jnp.nan) for bound in self._each(single, y, (self._predicted(y), 2)))
        return low, high

    def _fill(self, key: Array, states: Array, y: Array, before_start: float) -> Array:
        """Run the recursion forward along a path of regimes, wherever y is missing."""

        def single(parameters: Parameters, y: Array, states: Array, key: Array) -> Array:
            level, weights, shift, root = self._equation(parameters).along(states)
            drive = shift + matvec(root, jax.random.normal(key, shift.shape, y.dtype))

            def step(past: Array, now: tuple[Array, ...]) -> tuple[Array, Array]:
                t, weights, drive, level, seen, start = now
                past = jnp.where(start, before_start, past)
                value = self._recorded(level + matvec(weights, past) + drive, parameters, t)
                value = jnp.where(jnp.isnan(seen), value, seen)
                return jnp.append(value - level, past)[: len(past)], value

            starts = windows.positions(parameters["starts"], len(y)) == 0
            inputs = jnp.arange(len(y)), weights, drive, level, y.reshape(len(y), -1), starts
            return lax.scan(step, jnp.zeros(weights.shape[-1], y.dtype), inputs)[1].reshape(y.shape)

        return self._each(single, y, (states, 1), key=key)

    def continuation(self, y: Any, rows: Array) -> SwitchingFuture:
        """The law of `rows`: runs of steps that each begin just after the last observed value of a sequence."""
        parameters, y, places = self._map(dict), self._values(y), jnp.arange(len(rows))
        begins = jnp.diff(rows, prepend=-2) != 1
        run = 0 * places if self.starts is None else lax.cummax(jnp.where(begins, places, 0))
        level, weights, shift, root = (jnp.moveaxis(part[rows], 1, -1) for part in self._equation(parameters))
        return SwitchingFuture(
            self._before(parameters, y, rows[:1] if self.starts is None else rows[run]),
            run,
            jnp.broadcast_to(parameters["transition"], (len(y), self.states, self.states))[rows],
            level,
            weights,
            shift,
            root,
            recorded=lambda value, t: self._recorded(value, parameters, jnp.asarray(rows)[t]),
            value_shape=y.shape[1:],
        )

    def fresh(self, key: Array, y: Any) -> Array:
        """A new value from each time's smoothed regimes and observed lags; a value that is not scored stays."""

        def single(parameters: Parameters, y: Array, probs: Array, key: Array) -> Array:
            uniform = jax.random.uniform(key, (2, *y.shape), y.dtype, jnp.finfo(y.dtype).eps)
            state = choose(probs if y.ndim == 1 else probs[:, None], uniform[0])[..., None]
            error, sd = (jnp.take_along_axis(part, state, -1)[..., 0] for part in self._innovations(parameters, y))
            return self._recorded(y - error + sd * ndtri(uniform[1]), parameters)

        drawn = self._each(single, y, (self._run(discrete.smooth, y)[0], 2), key=key)
        return jnp.where(self._by_entry(self._scored(y)), drawn, self._values(y))

    def replicate(self, key: Array, y: Any) -> Array:
        """The values that are taken as given say nothing of the regimes, whose path is therefore the prior's."""
        y, (path_key, noise_key) = self._values(y), jax.random.split(key)
        path = self.expand(y.shape[: -self.event_dim])._prior_path(path_key, ())
        return self._fill(noise_key, path, jnp.where(self._by_entry(self._scored(y)), jnp.nan, y), jnp.nan)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """The deviations before the first value are taken to be zero."""
        path_key, noise_key = jax.random.split(key)
        return self._fill(noise_key, self._prior_path(path_key, sample_shape), jnp.full(self.event_shape, jnp.nan), 0.0)

    def impute(self, key: Array, y: Any) -> Array:
        """Missing values end their sequences, so each is drawn given the values before it."""
        path_key, noise_key = jax.random.split(key)
        return self._fill(noise_key, self.sample_states(path_key, y), self._values(y), jnp.nan)
