"""What the transition matrix implies: long-run shares, moves over several steps, and dwell times."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from seqppl.arguments import require_whole
from seqppl.data import Sequences, covariate_table
from seqppl.infer.compiling import for_all, over_draws
from seqppl.infer.laplace import INTERVAL
from seqppl.infer.program import Program, sequence_sites
from seqppl.infer.target import pick
from seqppl.kernels import discrete
from seqppl.results import states
from seqppl.results.parameters import LOWER, UPPER
from seqppl.results.replay import Replay

# Matrix work is held to about so many operations, by thinning the draws of a large chain.
_OPERATIONS = 2e9
_CURVE_POINTS = 60
MOST_HISTORIES = 1024


@over_draws
def _transition(program: Program, values: Any) -> Any:
    return jnp.asarray(sequence_sites(program.replay(values))[0]["fn"].transition)


@over_draws
def _stationary(_: None, transition: Any) -> Any:
    return discrete.stationary(transition)


def _matrices(replay: Replay, program: Program | None = None) -> np.ndarray:
    """[draw, ..., from, to]. Without a program, a transition that varies is taken at its typical value."""
    if not states.is_discrete(replay):
        raise ValueError(f"This is for models with discrete states, and those of {replay.model} are continuous.")
    law = replay.law
    count = int(np.clip(_OPERATIONS / law.transition.shape[-2] ** 3, min(20, replay.count), replay.count))
    draws = pick(replay.draws, np.arange(count) * replay.count // count)
    if program is None and "transition" in law.varying and "transition" in draws:
        return draws["transition"]
    if program is None and ("transition" in law.varying or law.transition.ndim > 2):
        raise ValueError("The model has several transition matrices, and no site named 'transition' for a typical one.")
    with jax.enable_x64(True):
        return for_all(_transition, program or replay.program, draws, min(count, 50))


def _square(matrices: np.ndarray) -> np.ndarray:
    """A chain of higher order as a chain over its histories."""
    histories, symbols = matrices.shape[-2:]
    if histories > MOST_HISTORIES:
        raise ValueError(f"The chain has {histories:,} histories, and the limit for this is {MOST_HISTORIES:,}.")
    square = np.zeros((*matrices.shape[:-1], histories))
    rows = np.arange(histories)[:, None]
    square[..., rows, (rows * symbols + np.arange(symbols)) % histories] = matrices
    return square


def _by_last_symbol(probs: np.ndarray, symbols: int) -> np.ndarray:
    return probs.reshape(*probs.shape[:-1], -1, symbols).sum(-2)


def _long_run(matrices: np.ndarray, damping: float = 1.0) -> np.ndarray:
    symbols = matrices.shape[-1]
    with jax.enable_x64(True):
        square = _square(damping * matrices + (1 - damping) / symbols)
        return _by_last_symbol(for_all(_stationary, None, square, min(len(square), 50)), symbols)


def _summary(draws: np.ndarray, index: pd.Index) -> pd.DataFrame:
    draws = draws.reshape(len(draws), -1)
    lower, upper = np.quantile(draws, INTERVAL, axis=0, method="inverted_cdf")
    return pd.DataFrame({"mean": draws.mean(0), LOWER: lower, UPPER: upper}, index)


def stationary(replay: Replay, damping: float) -> pd.DataFrame:
    if not 0 <= damping <= 1:
        raise ValueError(f"damping must lie between 0 and 1, such as PageRank's 0.85; got {damping!r}.")
    probs = _long_run(_matrices(replay), damping)
    if np.isnan(probs).any():
        raise ValueError(
            "The chain has two groups of states that are never left, so no unique long run. Try damping=0.85."
        )
    return _summary(probs, replay.state_labels(probs.shape[-1]))


def n_step(replay: Replay, steps: int) -> pd.DataFrame:
    require_whole("steps", steps, minimum=0)
    matrices = _matrices(replay)
    histories, symbols = matrices.shape[-2:]
    powers = matrices if steps == 1 else np.linalg.matrix_power(_square(matrices), steps)
    probs = _by_last_symbol(powers.mean(0), symbols)
    rows = replay.state_labels(symbols) if histories == symbols else replay.model.coords(replay.data).get("history")
    return pd.DataFrame(probs, rows, replay.state_labels(symbols)).rename_axis(index="from", columns="to")


def dwell_times(replay: Replay, draws: int, seed: int) -> pd.DataFrame:
    matrices = _matrices(replay)
    histories, count = matrices.shape[-2:]
    scene = replay.scene()
    starts, visits, steps = scene.data.starts, np.zeros(count), np.zeros(count)
    for paths in states.sample_paths(replay, scene, draws, seed):
        visits += np.bincount(paths[(np.diff(paths, prepend=-1) != 0) | starts], minlength=count)
        steps += np.bincount(paths.ravel(), minlength=count)
    with np.errstate(divide="ignore", invalid="ignore"):
        table = pd.DataFrame({"visits": visits / draws, "observed": steps / visits})
        if histories == count:
            # The median, since the mean of 1 / (1 - p) is ruled by the few draws with p nearest 1.
            implied = 1 / (matrices * (1 - np.eye(count))).sum(-1)
            table[LOWER], table["expected"], table[UPPER] = np.quantile(
                implied, (INTERVAL[0], 0.5, INTERVAL[1]), axis=0, method="inverted_cdf"
            )
            table = table[["visits", "observed", "expected", LOWER, UPPER]]
    return table.set_axis(replay.state_labels(count))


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
        values = (
            np.linspace(column.min(), column.max(), _CURVE_POINTS)
            if continuous
            else list(column.drop_duplicates().sort_values())
        )

    def typical(own: pd.Series) -> Any:
        # A value that occurs, since numbers may stand for categories or counts.
        return own.quantile(interpolation="lower") if own.dtype.kind in "iuf" else own.mode()[0]

    grid = pd.DataFrame({name: typical(own) for name, own in table.items()}, range(len(values)))
    grid[covariate] = values
    blank = np.full((len(grid), *data.values.shape[1:]), np.nan)
    swept = replace(data, values=blank, index=grid.index, lengths=(len(grid),), covariates=grid)
    return swept, pd.Index(values, name=covariate)


def curves(replay: Replay, covariate: str, values: Any, *, long_run: bool) -> pd.DataFrame:
    data, grid = _sweep(replay, covariate, values)
    program = replay.program.on(data)
    for rows in program.inputs.get("designs", {}).values():
        rows["levels"] = {name: np.full_like(level, -1) for name, level in rows["levels"].items()}
    matrices = _matrices(replay, program)
    labels = replay.state_labels(matrices.shape[-1])
    if long_run:
        return _summary(_long_run(matrices), pd.MultiIndex.from_product([grid, labels]))
    rows = labels if matrices.shape[-2] == len(labels) else replay.model.coords(replay.data)["history"]
    return _summary(matrices, pd.MultiIndex.from_product([grid, rows, labels], names=[covariate, "from", "to"]))
