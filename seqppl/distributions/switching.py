"""The Markov-switching autoregression."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr
from numpyro.distributions import constraints

from seqppl.distributions.base import Parameters, constant
from seqppl.distributions.discrete_latent import DiscreteLatent, StateProbabilities
from seqppl.distributions.emission import normal_scores
from seqppl.kernels import discrete, windows
from seqppl.kernels.autodiff import log_sum_exp
from seqppl.kernels.matrices import matmul, vecmat

_CELLS_AT_ONCE = 2**16


class SwitchingAutoregressive(DiscreteLatent):
    """An autoregression whose parameters follow a hidden Markov chain z, which is summed out.

        d[t] = y[t] - offset - mean[z[t]]
        d[t] = intercept[z[t]] + sum of coefficients[z[t], i] d[t-1-i] + N(0, noise_sd[z[t]])

    The first p values are taken as given, and so are the p that follow a gap.

    Args:
        initial: (K,), the distribution of the regime at the first value.
        transition: (K, K).
        coefficients: (K, p), the most recent lag first. p may be 0.
        intercept, noise_sd: (K,).
        length: the number of time steps.
        mean: (K,), for Hamilton's model. The filter then runs over the last p + 1 regimes.
        offset: a number.
        starts: see `SequenceDistribution`.

    Every parameter may be `TimeVarying`.
    """

    arg_constraints: ClassVar = {
        "initial": constraints.simplex,
        "transition": constraints.simplex,
        "coefficients": constraints.real_matrix,
        "intercept": constraints.real_vector,
        "noise_sd": constraints.positive,
        "mean": constraints.real_vector,
        "offset": constraints.real,
    }
    axes: ClassVar = dict(zip(arg_constraints, ("K", "KK", "Kp", "K", "K", "K", ""), strict=True))
    pytree_aux_fields = ("remembered",)
    coefficients: Array
    mean: Any = None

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
        starts: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        # How many earlier regimes the chain's own state holds.
        self.remembered = 0 if mean is None else np.shape(constant(coefficients))[-1]
        if mean is None:
            mean = np.zeros(np.shape(constant(initial))[-1:], np.int8)
        values = (initial, transition, coefficients, intercept, noise_sd, mean, offset)
        super().__init__(
            dict(zip(self.axes, values, strict=True)),
            length=length,
            starts=starts,
            validate_args=validate_args,
        )

    @property
    def order(self) -> int:
        return self.coefficients.shape[-1]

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
        terms = -(errors**2 + math.log(2 * math.pi)) / 2 - self._by_state(jnp.log(parameters["noise_sd"]))
        return jnp.where(scored[:, None], terms, 0)

    def _over(self, function: Any, y: Any) -> Any:
        return self._map(
            lambda parameters, y: function(parameters, *self._deviations(parameters, y)), (self._values(y), 1)
        )

    def _log_emission(self, y: Any) -> Array:
        return self._over(self._log_density, y)

    def _scored(self, y: Any) -> Array:
        return self._over(self._errors, y)[1]

    def residual_bounds(self, y: Any) -> tuple[Array, Array]:
        errors, scored = self._over(self._errors, y)
        scores = jnp.where(scored, normal_scores((self._predicted(y) * ndtr(errors)).sum(-1)), jnp.nan)
        return scores, scores

    def leave_one_out(self, y: Any) -> Array:
        return self._over(self._leave_one_out, y)

    def _leave_one_out(self, parameters: Parameters, now: Array, past: Array) -> Array:
        """y[t] enters the errors at t to t + p, so given those regimes it is Gaussian.

        And 1 / p(y[t] | other y) is the posterior mean, over those regimes, of 1 / p(y[t] | other y, regimes).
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
            return -log_sum_exp(log_weight - (jnp.log(precision / (2 * math.pi)) - slope**2 / precision) / 2)

        batch = max(1, min(length, _CELLS_AT_ONCE // (chain.states * self.states**self.order)))
        return jnp.where(scored, lax.map(at, jnp.arange(length), batch_size=batch), jnp.nan)

    def _fill(self, key: Array, states: Array, y: Array, before_start: float) -> Array:
        """Run the recursion forward along a path of regimes, wherever y is missing."""

        def single(parameters: Parameters, states: Array, y: Array, key: Array) -> Array:
            def along(name: str) -> Array:
                values = parameters[name]
                return (
                    values[jnp.arange(len(y)), states.astype(int)]
                    if name in self.varying
                    else values[states.astype(int)]
                )

            def step(past: Array, now: tuple[Array, ...]) -> tuple[Array, Array]:
                weights, drive, seen, start = now
                past = jnp.where(start, before_start, past)
                deviation = jnp.where(jnp.isnan(seen), (weights * past).sum() + drive, seen)
                return jnp.append(deviation, past)[: self.order], deviation

            level = parameters["offset"] + along("mean")
            drive = along("intercept") + along("noise_sd") * jax.random.normal(key, y.shape, y.dtype)
            inputs = (
                along("coefficients"),
                drive,
                y - level,
                windows.positions(parameters["starts"], len(y)) == 0,
            )
            return jnp.where(jnp.isnan(y), lax.scan(step, jnp.zeros(self.order, y.dtype), inputs)[1] + level, y)

        return self._map(single, (states, 1), (y, 1), key=key)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """The deviations before the first value are taken to be zero."""
        path_key, noise_key = jax.random.split(key)
        return self._fill(noise_key, self._prior_path(path_key, sample_shape), jnp.full(self.length, jnp.nan), 0.0)

    def impute(self, key: Array, y: Any) -> Array:
        """Each missing value is drawn given the values before it. That is exact for those at the end."""
        path_key, noise_key = jax.random.split(key)
        return self._fill(noise_key, self.sample_states(path_key, y), self._values(y), jnp.nan)

    def last_state(self, y: Any) -> Any:
        now, past = self._over(lambda _, now, past: (now, past), y)
        return super().last_state(y), jnp.vstack([now[-1:], past[-1]])[: self.order]

    def advance(self, state: Any, y: Any) -> tuple[Any, StateProbabilities]:
        log_probs, past = state
        log_emission, now = self._over(
            lambda parameters, now, _: (self._log_density(parameters, now, past[None]), now), y
        )
        log_probs, result = self._advance(log_probs, log_emission)
        return (log_probs, jnp.vstack([now, past])[: self.order]), result
