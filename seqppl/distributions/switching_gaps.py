"""The Markov-switching autoregression where values are missing among the lags."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from seqppl.distributions.autoregressive import conditional_problem
from seqppl.distributions.base import Parameters
from seqppl.distributions.discrete_latent import StateProbabilities
from seqppl.distributions.switching_regression import SwitchingRegression
from seqppl.kernels import discrete, gaussian, gaussian_sum, windows
from seqppl.kernels.autodiff import safe_log
from seqppl.kernels.gaussian_sum import Steps, Sweep

# The filter follows up to so many combinations of regimes, or the second number if a lone missing value needs them.
_USUAL_COMBINATIONS, _MOST_COMBINATIONS = 256, 1024
_FEW_COMBINATIONS = 64


def _regimes_within(combinations: int, states: int) -> int:
    return int(math.log(combinations + 0.5, max(states, 2)))


def window(states: int, order: int, switching_mean: bool) -> int:
    """How many regimes in a row the filter tells apart."""
    before = order * switching_mean
    lone_gap = min(before + 1 + order, _regimes_within(_MOST_COMBINATIONS, states))
    return max(before + 1, 2, lone_gap, _regimes_within(_USUAL_COMBINATIONS, states))


def short_window(states: int, order: int, switching_mean: bool) -> int | None:
    """A window that is far cheaper and still spans short gaps, if there is one."""
    short = _regimes_within(_FEW_COMBINATIONS, states)
    return short if states > 1 and order * switching_mean + order < short else None


def _density(error: Array, sd: Array) -> Array:
    return -((error / sd) ** 2 + math.log(2 * math.pi)) / 2 - jnp.log(sd)


class SwitchingAcrossGaps(SwitchingRegression):
    """The queries of `SwitchingAutoregressive` for any sequence.

    The Gaussian-sum filter gives each value's density, given the past, for each window of regimes. With those as its
    emissions, the chain over windows answers every question about the regimes.
    """

    # The same model, with the short windows that suffice away from gaps.
    plain: SwitchingRegression

    @property
    def _components(self) -> int:
        return self.states**self.remembered

    def _steps(self, parameters: Parameters, y: Array, first: Array, age: Array, seen: Array, starts: Array) -> Steps:
        """`first` is the first observed value less its offset. The other two are those of `windows.Opening`."""
        now, past = self._deviations(parameters, y)
        modelled, observed = (age >= self.order)[:, None], ~jnp.isnan(y)
        moves = jnp.where(starts[:, None, None], parameters["initial"][..., None, :], parameters["transition"])
        start_variance = jnp.broadcast_to(parameters["start_sd"][..., None] ** 2, now.shape)
        return Steps(
            log_moves=safe_log(moves),
            weights=jnp.where(modelled[..., None], parameters["coefficients"], 0),
            shift=jnp.where(modelled, parameters["intercept"], first[:, None] - parameters["mean"]),
            variance=jnp.where(modelled, parameters["noise_sd"] ** 2, start_variance),
            value=jnp.where(observed[:, None], now, 0),
            past=jnp.where(jnp.isnan(past), 0, past),
            observed=observed,
            scored=observed & (seen >= self.order),
        )

    def _opening(self, parameters: Parameters, y: Array) -> tuple[Array, Array, Array, Array]:
        """What `_steps` takes beside the values."""
        position = windows.positions(parameters["starts"], len(y))
        age, seen, _ = windows.opening(~jnp.isnan(y)[:, None], self.order, position)
        return windows.first_row(y - parameters["offset"], age), age, seen, position == 0

    def _sweep(self, parameters: Parameters, y: Array, *, open_ended: bool = False) -> Sweep:
        """Nothing depends on a gap at the end of a sequence, unless that is `open_ended`."""
        first, age, seen, starts = self._opening(parameters, y)
        # An open end is like an observed last value.
        observed = ~jnp.isnan(y) | (open_ended & (jnp.arange(len(y)) == len(y) - 1))
        in_doubt = windows.gap_reach(observed, self.order, windows.steps_since(starts)) > 0
        log_emission = self.plain._log_density(parameters, *self._deviations(parameters, y))
        log_emission = log_emission if self.plain.remembered else jnp.tile(log_emission, self.states)
        return Sweep(self._steps(parameters, y, first, age, seen, starts), in_doubt, log_emission)

    def _tables(self, parameters: Parameters, y: Array) -> tuple[Array, Array]:
        """The log-density and the standardised error of each value, in each of the chain's states."""
        sweep = self._sweep(parameters, y)
        _, error, sd = gaussian_sum.updates(_density, sweep, self._components)
        plain = sweep.log_emission, self.plain._errors(parameters, *self._deviations(parameters, y))[0]
        mixed = jnp.where(sweep.steps.scored[:, None], _density(error, sd), 0), error / sd
        return jax.tree.map(
            lambda wide, short: jnp.where(sweep.in_doubt[:, None], wide, jnp.tile(short, len(sd.T) // len(short.T))),
            mixed,
            plain,
        )

    def _each(self, function: Any, y: Any) -> Any:
        return self._map(function, (self._values(y), 1))

    def _log_emission(self, y: Any) -> Array:
        return self._each(self._tables, y)[0]

    def _standardised(self, y: Any) -> Array:
        return self._each(self._tables, y)[1]

    def _scored(self, y: Any) -> Array:
        return self._each(lambda parameters, y: self._sweep(parameters, y).steps.scored, y)

    def log_prob(self, value: Any) -> Array:
        return self._each(
            lambda *own: gaussian_sum.log_likelihood(_density, self._sweep(*own), self._components), value
        )

    def one_step(self, y: Any) -> Array:
        found = self._each(lambda *own: gaussian_sum.updates(_density, self._sweep(*own), self._components), y)
        return jnp.where(self._scored(y), found.log_increment, jnp.nan)

    def leave_one_out(self, y: Any) -> Array:
        def single(parameters: Parameters, y: Array) -> Array:
            chain = self._chain(parameters)
            filtered = discrete.filter(chain, self._tables(parameters, y)[0])
            # What follows does not depend on a window's oldest regime.
            log_beta = discrete.log_backward(chain, filtered)[:, : self._components]
            more = windows.count_after(~jnp.isnan(y), windows.positions(parameters["starts"], len(y))) > 0
            sweep = self._sweep(parameters, y)
            return gaussian_sum.leave_one_out(_density, sweep, more, filtered.log_increments, log_beta)

        return self._each(single, y)

    def impute(self, key: Array, y: Any) -> Array:
        """Given a path of regimes the values are jointly Gaussian."""

        def single(parameters: Parameters, states: Array, y: Array, key: Array) -> Array:
            mean, weights, shift, sd = (
                self._along(parameters, name, states) for name in ("mean", "coefficients", "intercept", "noise_sd")
            )
            offset = parameters["offset"][..., None]
            problem = conditional_problem(
                y[:, None] - offset,
                offset,
                weights[:, None],
                shift[:, None],
                sd[:, None, None] ** 2,
                parameters["start_sd"][..., None],
                windows.positions(parameters["starts"], len(y)),
                mean[:, None],
            )
            drawn = gaussian.sample_path(key, problem.system, problem.y) + problem.offset
            return jnp.where(jnp.isnan(y), drawn[:, 0], y)

        path_key, noise_key = jax.random.split(key)
        return self._map(single, (self.sample_states(path_key, y), 1), (self._values(y), 1), key=noise_key)

    def last_state(self, y: Any) -> Any:
        def single(parameters: Parameters, y: Array) -> Any:
            sweep = self._sweep(parameters, y, open_ended=True)
            first, age, seen, _ = (part[-1] for part in self._opening(parameters, y))
            return gaussian_sum.last_mixture(_density, sweep, self._components), first, age, seen + ~jnp.isnan(y[-1])

        return self._each(single, y)

    def advance(self, state: Any, y: Any) -> tuple[Any, StateProbabilities]:
        def single(parameters: Parameters, y: Array, first: Array, age: Array, seen: Array, *mixture: Array) -> Any:
            observed = ~jnp.isnan(y)
            first = jnp.where(age < 0, jnp.nan_to_num(y - parameters["offset"]), first)
            age = age + ((age >= 0) | observed)
            steps = self._steps(parameters, y, first, age, seen[None], jnp.zeros(1, bool))
            now = jax.tree.map(lambda part: part[0], steps)
            following, update = gaussian_sum.advance(_density, gaussian_sum.Mixture(*mixture), now)
            return (following, first[0], age[0].astype(int), (seen + observed[0]).astype(int)), update.log_increment

        mixture, *counts = state
        operands = *((count, 0) for count in counts), *zip(mixture, (1, 2, 3), strict=True)
        state, increment = self._map(single, (self._values(y), 1), *operands)
        return state, self._probabilities(jnp.exp(state[0].log_probs)[..., None, :], increment[..., None])
