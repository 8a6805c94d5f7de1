"""What a shock to one column does to all of them, and how much of each one's forecast variance it explains."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from seqppl.arguments import require_whole
from seqppl.density.program import Program, sequence_sites
from seqppl.density.target import pick
from seqppl.distributions import UnsupportedQuery
from seqppl.results.asking import evenly
from seqppl.results.replay import Replay
from seqppl.results.tables import tails
from seqppl.runtime.compiling import for_all, over_draws
from seqppl.runtime.placement import on_host
from seqppl.zoo.base import Values

MAX_STEPS, MAX_ROWS = 10_000, 5_000_000
# The draws that are used are as many as keep each step's matrices within so many numbers.
_CELLS, _DRAWS = 4_000_000, (200, 4000)


@over_draws
def _equation(program: Program, values: Values) -> Any:
    return sequence_sites(program.replay(values))[0]["fn"].autoregression()


def _responses(coefficients: np.ndarray, impact: np.ndarray, steps: int) -> Any:
    """[draw, response, shock] at each step from 0, for coefficients [draw, lag, column, lagged column]."""
    recent = [impact]
    for _ in range(steps + 1):
        yield recent[0]
        following = np.sum([coefficients[:, lag] @ earlier for lag, earlier in enumerate(recent)], 0)
        recent = [following, *recent][: coefficients.shape[1]]


def table(
    replay: Replay, spread: Callable[[], Replay | None], steps: int, level: float, *, orthogonal: bool, kind: str
) -> pd.DataFrame:
    """`kind` is "response", "cumulative", or "share" for the variance decomposition, whose steps count from 1.

    `spread()` gives the draws around a point estimate, if it has standard errors.
    """
    if not replay.law.provides("autoregression"):
        raise UnsupportedQuery(f"{replay.model} is no vector autoregression. zoo.VAR has impulse responses.")
    bounds, columns, first = tails(level), list(replay.observe().data.columns), int(kind == "share")
    if require_whole("steps", steps, minimum=first) > MAX_STEPS or steps * len(columns) ** 2 > MAX_ROWS:
        raise ValueError(
            f"steps is {steps:,}, for {len(columns):,} columns. The limits are {MAX_STEPS:,} steps, and {MAX_ROWS:,} "
            "rows in the table. Ask for fewer."
        )
    if varying := sorted(replay.law.varying & {"coefficients", "noise_cov"}):
        raise UnsupportedQuery(
            f"The effect of a shock is not the same at all times, since {varying[0]} has covariates or random "
            "intercepts. Fit the model without that formula."
        )
    count, is_point = int(np.clip(_CELLS // replay.law.conditioned_on // len(columns) ** 2, *_DRAWS)), replay.count == 1
    source = spread() or replay
    draws = pick(source.draws, evenly(min(count, source.count), source.count))
    if source is not replay:
        draws = {name: np.concatenate([replay.draws[name], around]) for name, around in draws.items()}
    with on_host():
        # Known parameters have no draws to map over.
        coefficients, root = for_all(_equation, replay.program, draws or {"": np.zeros(1)}, 200)

    rows, total = [], 0
    for value in _responses(coefficients, root if orthogonal else 0 * root + np.eye(len(columns)), steps - first):
        if kind != "response":
            total = total + (value**2 if kind == "share" else value)
            value = total / total.sum(-1, keepdims=True) if kind == "share" else total
        errors = np.array([value.std(0), *np.quantile(value, bounds, axis=0)])
        unknown = is_point and len(value) == 1 and bool(replay.draws)
        rows.append(np.stack([value[0] if is_point else value.mean(0), *(errors * np.nan if unknown else errors)], -1))
    index = pd.MultiIndex.from_product([range(first, steps + 1), columns, columns], names=["step", "response", "shock"])
    return pd.DataFrame(np.reshape(rows, (-1, 4)), index, ["mean", "sd", "lower", "upper"])
