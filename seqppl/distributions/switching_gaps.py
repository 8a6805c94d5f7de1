"""A Markov-switching autoregression where values are missing among the lags."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr

from seqppl.distributions.autoregressive import conditional_problem
from seqppl.distributions.base import Parameters, Path, StateProbabilities
from seqppl.distributions.emission import normal_scores
from seqppl.distributions.switching_regression import SwitchingRegression, error_density
from seqppl.kernels import discrete, gaussian, gaussian_sum, windows
from seqppl.kernels import gaussian_sum_passes as passes
from seqppl.kernels.autodiff import safe_log
from seqppl.kernels.gaussian_sum import Steps, Sweep
from seqppl.kernels.matrices import matmul

# The combinations of regimes that the filter follows: usually, and at most if a lone missing value needs more.
_USUAL_COMBINATIONS, _MAX_COMBINATIONS = 256, 1024
# Those of the short window, which serves where every gap is short.
_FEW_COMBINATIONS = 64


def _regimes_within(combinations: int, states: int) -> int:
    return int(math.log(combinations + 0.5, max(states, 2)))


def window(states: int, order: int, switching_mean: bool) -> int:
    """How many regimes in a row the filter tells apart."""
    before = order * switching_mean
    lone_gap = min(before + 1 + order, _regimes_within(_MAX_COMBINATIONS, states))
    return max(before + 1, 2, lone_gap, _regimes_within(_USUAL_COMBINATIONS, states))


def short_window(states: int, order: int, switching_mean: bool) -> int | None:
    """A window that is far cheaper and still spans short gaps, if there is one."""
    short = _regimes_within(_FEW_COMBINATIONS, states)
    return short if states > 1 and order * switching_mean + order < short else None


class SwitchingAcrossGaps(SwitchingRegression):
    """The queries for any sequence.

    The Gaussian-sum filter gives each value's density, given the past, for each window of regimes. With those as its
    emissions, the chain over windows is a hidden Markov model with the same filter and likelihood.
    """

    # The same model, with the short windows that suffice away from gaps.
    plain: SwitchingRegression

    @property
    def _components(self) -> int:
        return self.states**self.remembered

    def _steps(self, parameters: Parameters, y: Array, first: Array, age: Array, seen: Array, starts: Array) -> Steps:
        """`first` is the first observed value or row, less its offset. For `age` and `seen`, see `windows.Opening`."""
        raise NotImplementedError

    def _log_moves(self, parameters: Parameters, starts: Array) -> Array:
        return safe_log(jnp.where(starts[:, None, None], parameters["initial"][..., None, :], parameters["transition"]))

    def _opening(self, parameters: Parameters, y: Array) -> tuple[Array, Array, Array, Array]:
        """What `_steps` takes beside the values."""
        position = windows.positions(parameters["starts"], len(y))
        age, seen, _ = windows.opening(~jnp.isnan(y).reshape(len(y), -1), self.order, position)
        return windows.first_row(y - parameters["offset"], age), age, seen, position == 0

    def _sweep(self, parameters: Parameters, y: Array, *, open_ended: bool = False) -> Sweep:
        """Nothing depends on a gap at the end of a sequence, unless that is `open_ended`."""
        first, age, seen, starts = self._opening(parameters, y)
        # An open end is like an observed last value.
        observed = ~jnp.isnan(y).reshape(len(y), -1) | (open_ended & (jnp.arange(len(y)) == len(y) - 1))[:, None]
        in_doubt = windows.gap_reach(observed, self.order, windows.steps_since(starts)) > 0
        log_emission = self.plain._log_density(parameters, *self._deviations(parameters, y))
        log_emission = log_emission if self.plain.remembered else jnp.tile(log_emission, self.states)
        return Sweep(self._steps(parameters, y, first, age, seen, starts), in_doubt, log_emission)

    def _merged(self, sweep: Sweep, wide: Array, short: Array) -> Array:
        """A table over the long windows: the filter's where there is doubt, and the plain one elsewhere."""
        in_doubt = sweep.in_doubt.reshape(-1, *[1] * (wide.ndim - 1))
        return jnp.where(in_doubt, wide, jnp.tile(short, wide.shape[-1] // short.shape[-1]))

    def _innovations(self, parameters: Parameters, y: Array) -> tuple[Array, Array]:
        sweep = self._sweep(parameters, y)
        mixed, (error, sd) = (
            gaussian_sum.updates(error_density, sweep, self._components),
            self.plain._innovations(parameters, y),
        )
        return self._merged(sweep, mixed.error, error), self._merged(sweep, mixed.sd, sd)

    def _table(self, parameters: Parameters, y: Array) -> Array:
        sweep = self._sweep(parameters, y)
        mixed = gaussian_sum.updates(error_density, sweep, self._components)
        return self._merged(sweep, mixed.log_emission, sweep.log_emission)

    def _log_emission(self, y: Any) -> Array:
        return self._each(self._table, y)

    def _scored(self, y: Any) -> Array:
        return self._each(lambda parameters, y: self._sweep(parameters, y).steps.scored, y)

    def log_prob(self, value: Any) -> Array:
        return self._each(
            lambda *own: gaussian_sum.log_likelihood(error_density, self._sweep(*own), self._components), value
        )

    def _pass(self, kernel: Any, parameters: Parameters, y: Array, *rest: Any) -> Any:
        starts = self._opening(parameters, y)[-1]
        return kernel(error_density, self._sweep(parameters, y), starts, self._components, *rest)

    def _filtered(self, y: Any) -> passes.Forward:
        return self._each(lambda *own: self._pass(passes.forward, *own, lambda *_: None), y)

    def one_step(self, y: Any) -> Array:
        return jnp.where(self._scored(y), self._filtered(y).log_increments, jnp.nan)

    def filter(self, y: Any) -> StateProbabilities:
        filtered = self._filtered(y)
        return self._probabilities(jnp.exp(filtered.log_probs), filtered.log_increments)

    def residual_bounds(self, y: Any) -> tuple[Array, Array]:
        def below(error: Array, sd: Array, resolution: Array | None) -> Array:
            if resolution is None:
                return ndtr(error / sd).reshape(-1, error.shape[-1])
            return ndtr((error + jnp.array([[-0.5], [0.5]], error.dtype) * resolution) / sd)

        def single(parameters: Parameters, y: Array) -> tuple[Array, Array]:
            copies = 1 if self.plain.remembered else self.states
            plain = [jnp.tile(part, copies) for part in self.plain._innovations(parameters, y)]
            scores = normal_scores(self._pass(passes.expected, parameters, y, below, plain))
            return (scores[:, 0], scores[:, 1]) if self.rounded else (scores.reshape(y.shape),) * 2

        scored = self._by_entry(self._scored(y)) & ~jnp.isnan(self._values(y))
        low, high = (jnp.where(scored, bound, jnp.nan) for bound in self._each(single, y))
        return low, high

    def _posterior(self, parameters: Parameters, y: Array) -> discrete.Chain:
        """The regimes given y, as a chain over windows."""
        prior, joint = self._chain(parameters), self._pass(passes.smooth, parameters, y)[1]
        total = joint.sum(-1, keepdims=True)
        moves = jnp.where(total > 0, joint / jnp.where(total > 0, total, 1), prior.transition[..., : joint.shape[1], :])
        initial = jnp.pad(joint.sum(1), ((0, 0), (0, prior.states - self.states)))
        return discrete.Chain(initial, jnp.tile(moves, (1, self.states, 1)), self._opening(parameters, y)[-1])

    def _log_increments(self, y: Any) -> Array:
        return jnp.where(self._scored(y), self.one_step(y), 0)

    def smooth(self, y: Any) -> StateProbabilities:
        log_increments, joint = self._each(partial(self._pass, passes.smooth), y)
        return self._probabilities(joint.sum(-2), log_increments)

    def path_posterior(self, y: Any) -> tuple[Array, Array]:
        def single(parameters: Parameters, y: Array) -> tuple[Array, Array]:
            def step(probs: Array, now: discrete.Chain, _: Array) -> tuple[Array, Array]:
                return (jnp.where(now.starts, now.initial, now.move(probs)),) * 2

            chain = self._posterior(parameters, y)
            probs = chain.scan(step, chain.full(0), y)[1]
            return probs, jnp.where(chain.starts[:, None, None], 0, jnp.roll(probs, 1, 0)[..., None] * chain.transition)

        return self._each(single, y)

    def pairwise(self, y: Any) -> Array:
        def single(parameters: Parameters, y: Array) -> Array:
            pairs = self._pass(passes.smooth, parameters, y)[1].reshape(len(y), -1, self.states, self.states).sum(1)
            return jnp.where(self._opening(parameters, y)[-1][:, None, None], 0, pairs)

        return self._each(single, y)

    def viterbi(self, y: Any) -> Path:
        def single(parameters: Parameters, y: Array) -> tuple[Array, Array]:
            chain = self._posterior(parameters, y)
            return discrete.best_path(chain, jnp.zeros_like(chain.initial))

        states, terms = self._each(single, y)
        return Path(self._shown_states(states), (terms + self._log_increments(y)).sum(-1))

    def sample_states(self, key: Array, y: Any) -> Array:
        def single(parameters: Parameters, y: Array, key: Array) -> Array:
            return discrete.sample_prior_path(key, self._posterior(parameters, y), len(y))

        return self._shown_states(self._each(single, y, key=key))

    def leave_one_out(self, y: Any) -> Array:
        def single(parameters: Parameters, y: Array) -> Array:
            chain = self._chain(parameters)
            filtered = discrete.filter(chain, self._table(parameters, y))
            # What follows does not depend on a window's oldest regime.
            log_beta = discrete.log_backward(chain, filtered)[:, : self._components]
            shown = ~jnp.isnan(y).reshape(len(y), -1).all(1)
            more = windows.count_after(shown, windows.positions(parameters["starts"], len(y))) > 0
            sweep = self._sweep(parameters, y)
            return gaussian_sum.leave_one_out(error_density, sweep, more, filtered.log_increments, log_beta)

        return self._each(single, y)

    def impute(self, key: Array, y: Any) -> Array:
        path_key, noise_key = jax.random.split(key)
        return self._impute_along(noise_key, self.sample_states(path_key, y), self._values(y))

    def _before(self, parameters: Parameters, y: Array, rows: Array) -> gaussian_sum.Mixture:
        return gaussian_sum.mixtures_before(error_density, self._sweep(parameters, y), self._components, rows)

    def _impute_along(self, key: Array, states: Array, y: Array) -> Array:
        """Given a path of regimes the values are jointly Gaussian."""

        def single(parameters: Parameters, y: Array, states: Array, key: Array) -> Array:
            level, weights, shift, root = self._equation(parameters).along(states)
            offset, start_sd = (
                parameters[name][..., None] if y.ndim == 1 else parameters[name] for name in ("offset", "start_sd")
            )
            problem = conditional_problem(
                y.reshape(len(y), -1) - offset,
                offset,
                weights,
                shift,
                matmul(root, root.mT),
                start_sd,
                windows.positions(parameters["starts"], len(y)),
                mean=level - offset,
                late_sd=parameters.get("late_sd", 0.0),
            )
            drawn = gaussian.sample_path(key, problem.system, problem.y)[:, : shift.shape[1]] + problem.offset
            return jnp.where(jnp.isnan(y), self._recorded(drawn.reshape(y.shape), parameters), y)

        return self._each(single, y, (states, 1), key=key)

    def replicate(self, key: Array, y: Any) -> Array:
        """The regimes follow their prior, since the values that are taken as given say nothing of them."""
        y, (path_key, noise_key) = self._values(y), jax.random.split(key)
        path = self.plain.expand(y.shape[: -self.event_dim])._prior_path(path_key, ())
        return self._impute_along(noise_key, path, jnp.where(self._by_entry(self._scored(y)), jnp.nan, y))

    def last_state(self, y: Any) -> Any:
        def single(parameters: Parameters, y: Array) -> Any:
            sweep = self._sweep(parameters, y, open_ended=True)
            first, age, seen, _ = (part[-1] for part in self._opening(parameters, y))
            mixture = gaussian_sum.last_mixture(error_density, sweep, self._components)
            return mixture, first, age, seen + (~jnp.isnan(y[-1])).sum()

        return self._each(single, y)

    def advance(self, state: Any, y: Any) -> tuple[Any, StateProbabilities]:
        def single(parameters: Parameters, y: Array, first: Array, age: Array, seen: Array, *mixture: Array) -> Any:
            observed = (~jnp.isnan(y)).sum()
            first = jnp.where(age < 0, y - parameters["offset"], first)
            age = age + ((age >= 0) | (observed > 0))
            steps = self._steps(parameters, y, first, age[None], seen[None], jnp.zeros(1, bool))
            now = jax.tree.map(lambda part: part[0], steps)
            following, update = gaussian_sum.advance(error_density, gaussian_sum.Mixture(*mixture), now)
            return (following, first[0], age.astype(int), (seen + observed).astype(int)), update.log_increment

        mixture, *counts = state
        operands = zip((*counts, *mixture), (self.event_dim - 1, 0, 0, 1, 2, 3), strict=True)
        state, increment = self._each(single, y, *operands)
        return state, self._probabilities(jnp.exp(state[0].log_probs)[..., None, :], increment[..., None])
