"""What the transition matrix implies: long-run shares, moves over several steps, and dwell times.

Where it differs between rows, by covariates or by subject, the answers are averaged over the rows of the data. Each
sequence is then treated as a periodic chain that repeats its own matrices, and has that chain's stationary law.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from seqppl.arguments import require_whole
from seqppl.data import Sequences, covariate_table
from seqppl.data.labels import listing, positions
from seqppl.density.observed import ObservedData
from seqppl.density.program import Program
from seqppl.density.target import pick
from seqppl.distributions import UnsupportedQuery
from seqppl.infer.optimise.laplace import INTERVAL
from seqppl.kernels import discrete
from seqppl.results import states
from seqppl.results.asking import on_host_chunks, site_at
from seqppl.results.new_groups.intercepts import group_levels
from seqppl.results.normal_draws import interval
from seqppl.results.parameters import LOWER, UPPER
from seqppl.results.replay import Replay
from seqppl.runtime.compiling import for_all, in_chunks, over_draws, random_keys
from seqppl.runtime.placement import on_host

# Matrix work is held to about so many operations, and so many matrices, by thinning the draws.
_OPERATIONS, _MATRICES = 2e9, 2e6
_CELLS_AT_ONCE, _MAX_CELLS = 2_000_000, 200_000_000
_CURVE_POINTS = 60
MAX_HISTORIES = 1024


@over_draws
def _transition(program: Program, draw: Any) -> Any:
    law = site_at(program, draw[0], draw[1], {})["fn"]
    return jnp.asarray(law.transition).reshape(-1, *law.transition.shape[-2:])


@over_draws
def _stationary(_: None, transition: Any) -> Any:
    return discrete.stationary(transition)


@over_draws
def _products(starts: Any, matrices: Any) -> Any:
    """At each row, the product of its sequence's matrices so far."""

    def step(product: Any, now: Any) -> Any:
        return (jnp.where(now[0], now[1], product @ now[1]),) * 2

    return jax.lax.scan(step, matrices[0], (starts, matrices))[1]


def _require_markov(replay: Replay) -> None:
    states.require_discrete(replay)
    if replay.law.provides("generator"):
        raise UnsupportedQuery("This is for discrete time. Use transition_probabilities or stationary, with at=.")
    if not replay.law.markov:
        name = type(replay.law).__name__
        raise UnsupportedQuery(f"This is for states that follow a Markov chain, and `{name}.markov` is not true.")


def _chunk_size(rows: int, histories: int) -> int:
    return int(np.clip(_CELLS_AT_ONCE // (rows * histories**2), 1, 50))


def _matrices(replay: Replay, program: Program, rows: int) -> Iterator[np.ndarray]:
    """[draw, row, from, to], some draws at a time."""
    histories = replay.law.transition.shape[-2]
    if rows > 1 and rows * histories**2 > _MAX_CELLS:
        raise UnsupportedQuery(f"A chain on {histories:,} histories at each of {rows:,} rows is too large for this.")
    count = int(np.clip(min(_OPERATIONS / histories**3, _MATRICES) / rows, min(20, replay.count), replay.count))
    chosen = np.arange(count) * replay.count // count
    draws = pick(replay.draws, chosen), random_keys(np.random.default_rng(0), count)
    return on_host_chunks(
        in_chunks(
            _transition.for_work(count * rows * histories**2), program, draws, min(count, _chunk_size(rows, histories))
        )
    )


def observed_at(replay: Replay, at: Mapping[str, Any] | None) -> ObservedData:
    """The training data, with the covariates in `at` set."""
    obs, own = replay.observe(), replay.data.covariates
    if at:
        if unknown := [name for name in at if name not in replay.model.covariates]:
            known = listing(replay.model.covariates) or "none"
            raise ValueError(f"at= names {unknown[0]!r}, but the model's covariates are: {known}.")
        covariates = pd.DataFrame(index=range(len(replay.data.values))) if own is None else own
        obs = replay.observe(replace(replay.data, covariates=covariates.assign(**at)))
        if unseen := [name for name, levels in group_levels(obs.program).items() if levels[0] < 0]:
            group = unseen[0]
            raise ValueError(f"The training data has no {group} {at[group]!r}. Leave it out of at= for all of them.")
    return obs


def _population(replay: Replay, at: Mapping[str, Any] | None) -> tuple[Iterator[np.ndarray], np.ndarray]:
    """The matrices of `observed_at`, and how many belong to each sequence."""
    _require_markov(replay)
    law, obs = replay.law, observed_at(replay, at)
    rows = int(np.prod(law.transition.shape[:-2]))
    lengths = obs.data.lengths if rows == len(obs.data.values) else [law.length] * (rows // law.length)
    return _matrices(replay, obs.program, rows), np.array(lengths if "transition" in law.varying else [1] * rows)


def _square(matrices: np.ndarray) -> np.ndarray:
    """A chain of higher order as a chain over its histories."""
    histories, symbols = matrices.shape[-2:]
    if histories > MAX_HISTORIES:
        raise UnsupportedQuery(f"The chain has {histories:,} histories, and the limit for this is {MAX_HISTORIES:,}.")
    square = np.zeros((*matrices.shape[:-1], histories))
    rows = np.arange(histories)[:, None]
    square[..., rows, (rows * symbols + np.arange(symbols)) % histories] = matrices
    return square


def _by_last_symbol(probs: np.ndarray, symbols: int) -> np.ndarray:
    return probs.reshape(*probs.shape[:-1], -1, symbols).sum(-2)


def _long_run(square: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """[draw, row, history]: the chain's law just before each row's move, once its sequence has long been repeating."""
    starts, size = positions(lengths) == 0, _chunk_size(square.shape[1], square.shape[-1])
    with on_host():
        stationary = _stationary.for_work(square.size * square.shape[-1])
        if starts.all():
            return for_all(stationary, None, square, size)
        products = for_all(_products.for_work(square.size * square.shape[-1]), starts, square, size)
        first = for_all(stationary, None, products[:, lengths.cumsum() - 1], size).repeat(lengths, 1)
    return np.where(starts[:, None], first, (first[..., None, :] @ np.roll(products, 1, 1))[..., 0, :])


def _moves(matrices: np.ndarray, lengths: np.ndarray, steps: int) -> np.ndarray:
    """[draw, from, to]: where the chain is `steps` moves later, over all the times that it is in each state."""
    rows, symbols = matrices.shape[1], matrices.shape[-1]
    if rows == 1 and steps == 1:
        return matrices[:, 0]
    square = power = _square(matrices)
    total = np.broadcast_to(np.eye(square.shape[-1]), square.shape)
    # By repeated squaring: `power` spans the rows from each to its `following`, and `total` those to `reached`.
    reached, following = np.arange(rows), np.arange(rows) + 1
    following[lengths.cumsum() - 1] -= lengths
    while steps:
        if steps % 2:
            total, reached = total @ power[:, reached], following[reached]
        if steps := steps // 2:
            power, following = power @ power[:, following], following[following]
    weights: Any = np.nan_to_num(_long_run(square, lengths)) if rows > 1 else np.ones(square.shape[:-1])
    # A state that is left for good has no long run, so there every row counts alike.
    weights = np.where(weights.sum(1, keepdims=True) > 0, weights, 1)
    return _by_last_symbol((weights[..., None] * total).sum(1) / weights.sum(1)[..., None], symbols)


def setting(replay: Replay, at: Mapping[str, Any] | None) -> str | None:
    """For the corner of a table: whom it describes, where that could be in doubt."""
    if at:
        return "at " + ", ".join(f"{name}={value}" for name, value in at.items())
    law = replay.law
    varies = law.generator.ndim > 2 if law.provides("generator") else law.markov and law.transition.ndim > 2
    return "averaged over the data" if varies else None


def _origins(replay: Replay) -> Any:
    """The labels of the transition matrix's rows: states, or the histories of a chain of higher order."""
    histories, count = replay.law.transition.shape[-2:]
    if histories == count:
        return replay.state_labels(count)
    return replay.model.coords(replay.data).get("history", range(histories))


def interval_table(draws: np.ndarray, index: pd.Index) -> pd.DataFrame:
    draws = draws.reshape(len(draws), -1)
    return pd.DataFrame({"mean": draws.mean(0), **interval(draws)}, index)


def stationary(replay: Replay, damping: float, at: Mapping[str, Any] | None) -> pd.DataFrame:
    if not 0 <= damping <= 1:
        raise ValueError(f"damping must lie between 0 and 1, such as PageRank's 0.85; got {damping!r}.")
    chunks, lengths = _population(replay, at)
    symbols = replay.law.states
    damped = (_square(damping * matrices + (1 - damping) / symbols) for matrices in chunks)
    probs = _by_last_symbol(np.concatenate([_long_run(square, lengths).mean(1) for square in damped]), symbols)
    if np.isnan(probs).any():
        raise UnsupportedQuery(
            "The chain has two groups of states that are never left, so no unique long run. Try damping=0.85."
        )
    return interval_table(probs, replay.state_labels(symbols)).rename_axis(columns=setting(replay, at))


def n_step(replay: Replay, steps: int, at: Mapping[str, Any] | None) -> pd.DataFrame:
    require_whole("steps", steps, minimum=0)
    chunks, lengths = _population(replay, at)
    totals, counts = zip(*((_moves(chunk, lengths, steps).sum(0), len(chunk)) for chunk in chunks), strict=True)
    table = pd.DataFrame(sum(totals) / sum(counts), _origins(replay), replay.state_labels(replay.law.states))
    whom = setting(replay, at)
    return table.rename_axis(index="from", columns="to" if whom is None else f"to ({whom})")


def _visits(replay: Replay, draws: int, seed: int) -> pd.DataFrame:
    """A visit that the end of its sequence cuts short adds to the time at risk of leaving, but is no departure."""
    obs, count = replay.observe(), replay.law.states
    last, (visits, steps, censored) = np.roll(obs.data.starts, -1), np.zeros((3, count))
    for paths in states.sample_paths(replay, obs, draws, seed):
        visits += np.bincount(paths[(np.diff(paths, prepend=-1) != 0) | obs.data.starts], minlength=count)
        steps += np.bincount(paths.ravel(), minlength=count)
        censored += np.bincount(paths[:, last].ravel(), minlength=count)
    with np.errstate(divide="ignore", invalid="ignore"):
        length = (steps - censored) / (visits - censored)
    return pd.DataFrame({"visits": visits / draws, "censored": censored / draws, "observed": length})


def _mean_stays(replay: Replay, at: Mapping[str, Any] | None) -> np.ndarray | None:
    """[draw, state]; None for a chain of higher order, in which a visit's length depends on what came before."""
    law = replay.law
    if law.provides("stay") or not law.markov:
        if at:
            raise UnsupportedQuery("at= is for chains whose stays are geometric. Leave it out.")
        return states.mean_stays(replay)
    if law.transition.shape[-2] != law.states:
        return None
    chunks, lengths = _population(replay, at)
    leaving = np.concatenate([(_moves(chunk, lengths, 1) * (1 - np.eye(law.states))).sum(-1) for chunk in chunks])
    with np.errstate(divide="ignore"):
        return 1 / leaving


def dwell_times(replay: Replay, draws: int, seed: int, at: Mapping[str, Any] | None) -> pd.DataFrame:
    require_whole("draws", draws, minimum=1)
    states.require_discrete(replay)
    stays, count = _mean_stays(replay, at), replay.law.states
    if stays is None and at:
        raise ValueError("In a chain of higher order, a visit's length depends on what came before. Leave at= out.")
    # Nothing was observed at covariates of the user's choosing.
    table = pd.DataFrame(index=range(count)) if at else _visits(replay, draws, seed)
    if stays is not None:
        # The median, since the mean of 1 / (1 - p) is ruled by the few draws with p nearest 1.
        table["expected"], table[LOWER], table[UPPER] = np.quantile(stays, (0.5, *INTERVAL), 0, method="inverted_cdf")
    return table.set_axis(replay.state_labels(count)).rename_axis(columns=setting(replay, at))


def transition_covariates(replay: Replay) -> list[str]:
    if "transition" not in replay.law.varying:
        return []
    design = replay.model.designs.get("transition")
    if design is None:
        return list(replay.model.covariates)
    return [name for name in design.formula.variables if name not in design.groups]


def _sweep(replay: Replay, covariate: str, values: Any) -> tuple[Sequences, pd.Index]:
    """Data in which one covariate runs over its range, the others are typical, and no group is known."""
    model, data = replay.model, replay.data
    design, options = model.designs.get("transition"), transition_covariates(replay)
    if covariate not in options:
        raise ValueError(
            f"The transitions do not depend on {covariate!r}. Their covariates are: {', '.join(options) or 'none'}."
        )
    table = covariate_table(data, model.needed_ahead)

    column = table[covariate]
    if values is None:
        categorical = design is not None and design.formula.is_categorical(covariate)
        continuous = pd.api.types.is_numeric_dtype(column) and column.nunique() > 10 and not categorical
        levels = column.drop_duplicates().sort_values()
        values = np.linspace(column.min(), column.max(), _CURVE_POINTS) if continuous else list(levels)

    def typical(own: pd.Series) -> Any:
        # A value that occurs, since numbers may stand for categories or counts.
        return own.quantile(interpolation="lower") if own.dtype.kind in "iuf" else own.mode()[0]

    grid = pd.DataFrame({name: typical(own) for name, own in table.items()}, range(len(values)))
    grid[covariate] = values
    blank = np.full((len(grid), *data.values.shape[1:]), np.nan)
    swept = replace(data, values=blank, index=grid.index, lengths=(len(grid),), covariates=grid)
    return swept, pd.Index(values, name=covariate)


def curves(replay: Replay, covariate: str, values: Any, *, long_run: bool) -> pd.DataFrame:
    _require_markov(replay)
    data, grid = _sweep(replay, covariate, values)
    program = replay.program.on(data)
    for rows in program.inputs.get("designs", {}).values():
        rows["levels"] = {name: np.full_like(level, -1) for name, level in rows["levels"].items()}
    matrices = np.concatenate(list(_matrices(replay, program, len(grid))))
    labels = replay.state_labels(matrices.shape[-1])
    if long_run:
        probs = _by_last_symbol(_long_run(_square(matrices), np.ones(len(grid), int)), len(labels))
        table = interval_table(probs, pd.MultiIndex.from_product([grid, labels]))
    else:
        moves = pd.MultiIndex.from_product([grid, _origins(replay), labels], names=[covariate, "from", "to"])
        table = interval_table(matrices, moves)
    design = replay.model.designs.get("transition")
    others = [name for name in (design.formula.variables if design else replay.model.covariates) if name != covariate]
    return table.rename_axis(columns=f"at a typical {', '.join(others)}" if others else None)
