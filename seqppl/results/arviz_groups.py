"""The groups behind ArviZ's checks of a model. Each is computed when it is read."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from seqppl.density.program import Program, is_latent, is_observed, log_density, named_values
from seqppl.density.target import pick
from seqppl.distributions import SequenceDistribution, UnsupportedQuery
from seqppl.results.asking import Question
from seqppl.results.deferred import on_demand
from seqppl.results.parameters import Naming, plain_labels
from seqppl.results.questions import replica
from seqppl.results.replay import Replay
from seqppl.runtime.compiling import as_key, for_all, over_draws, random_keys
from seqppl.runtime.placement import on_host
from seqppl.zoo.base import Values
from seqppl.zoo.formulas.effects import scores_site

# Draws times steps times the work of one imputation, where each step has to be imputed in turn.
MAX_IMPUTING = 500_000_000
UNITS = {
    "point": "each value, given all the others",
    "step": "each value, given those before it",
    "sequence": "whole simulated sequences",
}
_CHUNK = 50
_SAMPLE = ("chain", "draw")


def with_draws(replay: Replay, draws: Values) -> Replay:
    """The same model at other draws, which are [chain, draw, ...]."""
    other = copy.copy(replay)
    other.draws = {name: draws[name].reshape(-1, *draws[name].shape[2:]) for name in replay.draws}
    other.count = len(next(iter(other.draws.values()), [None]))
    return other


def _sample_coords(shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    return {name: np.arange(size) for name, size in zip(_SAMPLE, shape, strict=False)}


# The prior.


def _prior_draw(program: Program, key: Any) -> Values:
    return named_values(program.trace(lambda site: None, as_key(key)))


def _log_priors(program: Program, values: Values) -> Values:
    trace = program.replay(values)
    return {name: log_density({name: site}, is_latent) for name, site in trace.items() if is_latent(site)}


def _log_likelihood(program: Program, values: Values) -> Values:
    return {"total": log_density(program.replay(values), is_observed)}


_OVER_DRAWS = {function: over_draws(function) for function in (_prior_draw, _log_priors, _log_likelihood)}


@dataclass
class _Mapped:
    """`function(program, point)` at each of a stack of points, computed once for all its named results."""

    function: Any
    program: Program
    points: Any

    @cached_property
    def values(self) -> Values:
        with on_host():
            return for_all(_OVER_DRAWS[self.function], self.program, self.points, _CHUNK)

    def part(self, name: str, draws: np.ndarray) -> list[np.ndarray]:
        return [self.values[name][draws]]


def prior_draws(replay: Replay, count: int, seed: int) -> _Mapped | None:
    """None if some prior cannot be sampled, as an improper one cannot."""
    keys = random_keys(np.random.default_rng([seed, 1]), count)
    try:
        with on_host():
            jax.eval_shape(lambda key: _prior_draw(replay.program, key), keys[0])
    except NotImplementedError:
        return None
    return _Mapped(_prior_draw, replay.program, keys)


def prior(draws: _Mapped, posterior: xr.Dataset, naming: Naming) -> xr.Dataset:
    shape = (1, len(draws.points))
    sites = {name + "_" * (name in _SAMPLE): name for name in naming.names}
    variables = {
        name: xr.Variable(own.dims, on_demand(partial(draws.part, sites[str(name)]), shape + own.shape[2:], own.dtype))
        for name, own in posterior.items()
    }
    return xr.Dataset(variables, dict(posterior.drop_vars(_SAMPLE).coords) | _sample_coords(shape))


def log_prior(replay: Replay, shape: tuple[int, int]) -> xr.Dataset:
    """By sampled site. Random intercepts are left out: their law is part of the model, and only its sd has a prior."""
    scores = {scores_site(name, group) for name, design in replay.model.designs.items() for group in design.groups}
    terms = _Mapped(_log_priors, replay.program, replay.draws)
    variables = {
        name + "_" * (name in _SAMPLE): xr.Variable(_SAMPLE, on_demand(partial(terms.part, name), shape))
        for name in replay.draws
        if name not in scores
    }
    return xr.Dataset(variables, _sample_coords(shape))


# The likelihood of whole sequences.


def _increments(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return law.joint_increments(law.one_step(y), y)


def _sequence_totals(replay: Replay, draws: np.ndarray) -> Iterator[np.ndarray]:
    obs = replay.observe()
    firsts = np.flatnonzero(obs.data.starts)
    return (np.add.reduceat(chunk, firsts, axis=1) for chunk in replay.ask(_increments, obs, chosen=draws))


def _total(replay: Replay, draws: np.ndarray) -> list[np.ndarray]:
    return [_Mapped(_log_likelihood, replay.program, pick(replay.draws, draws)).values["total"][:, None]]


def log_likelihood_by_sequence(replay: Replay, shape: tuple[int, int]) -> xr.Dataset:
    replay.require_exact()
    data = replay.observe().data if len(replay.info.observed) == 1 else None
    compute: Any
    if data is None or (len(data.lengths) == 1 and replay.draws):
        compute, labels = _total, [0]
    else:
        compute, labels = _sequence_totals, data.index.get_level_values(0)[data.starts]
    terms = xr.Variable((*_SAMPLE, "sequence"), on_demand(partial(compute, replay), (*shape, len(labels))))
    coords = _sample_coords(shape) | {"sequence": plain_labels(labels)}
    return xr.Dataset({next(iter(replay.info.observed), "y"): terms}, coords)


# Predictions.


def _left_out(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return law.sample_left_out(key, y)


def _in_turn(law: SequenceDistribution, y: Any, key: Any, hidden: Any) -> Any:
    """Each y[t], imputed with the steps s for which `hidden(s, t)` holds missing."""
    axis = y.ndim - law.event_dim
    steps = jnp.arange(law.length).reshape(-1, *[1] * (law.event_dim - 1))
    law = law.laid_out(law.length, law.starts)

    def at(t: Any) -> Any:
        return law.impute(jax.random.fold_in(key, t), jnp.where(hidden(steps, t), jnp.nan, y)).take(t, axis)

    return jnp.moveaxis(jax.lax.map(at, jnp.arange(law.length)), 0, axis)


def _given_the_others(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return _in_turn(law, y, key, jnp.equal)


def _given_the_past(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return _in_turn(law, y, key, jnp.greater_equal)


def _question_by(unit: str, replay: Replay) -> Question:
    """What draws from the law that the log-likelihood by this unit scores."""
    if unit == "sequence":
        return replica
    if unit == "point" and replay.law.provides("sample_left_out"):
        return _left_out
    steps, entries = replay.observe().data.table.shape
    affordable = MAX_IMPUTING // (steps**2 * max(entries, replay.law.step_cost(gaps=True)))
    if replay.count > affordable:
        fewer = f"pass draws={affordable}, or " * (affordable >= 100)
        raise UnsupportedQuery(
            f"For {replay.model} on this data, each value needs a pass over the whole series, which is too "
            f"slow for {replay.count:,} draws. For predictive checks, {fewer}pass by='sequence', or use residuals()."
        )
    return _given_the_others if unit == "point" else _given_the_past


def _predictions(
    replay: Replay, prior: _Mapped | None, question: Question, kept: np.ndarray, keys: np.ndarray, draws: np.ndarray
) -> Iterator[np.ndarray]:
    if prior is not None:
        replay = with_draws(replay, {name: prior.values[name][None] for name in replay.draws})
    obs = replay.observe()
    observed = obs.data.table[kept]
    # A draw has the same key however it is selected, so every reading agrees.
    for chunk in replay.asker(obs)(question, draws, keys[draws], {}):
        values = np.where(np.isnan(observed), np.nan, chunk.reshape(len(chunk), *obs.data.table.shape)[:, kept])
        yield values if observed.shape[1] > 1 else values[..., 0]


def predictive(
    replay: Replay,
    observed: xr.Dataset,
    kept: np.ndarray,
    shape: tuple[int, int],
    seed: int,
    unit: str,
    prior: _Mapped | None = None,
) -> xr.Dataset:
    """Draws in the form of `observed`, which holds the `kept` rows."""
    ((name, values),) = observed.items()
    keys = random_keys(np.random.default_rng(seed), shape[0] * shape[1])
    draws = on_demand(
        partial(_predictions, replay, prior, _question_by(unit, replay), kept, keys), shape + values.shape, values.dtype
    )
    variable = xr.Variable((*_SAMPLE, *values.dims), draws, {"draws": UNITS[unit]})
    return xr.Dataset({name: variable}, dict(observed.coords) | _sample_coords(shape))
