"""What every method of fitting takes, and what it returns."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from tqdm import tqdm

from seqppl.data import Sequences
from seqppl.density.preparation import ModelInfo
from seqppl.density.target import Target, locate, stack
from seqppl.infer.optimise.starts import Starts, find_starts, scores_at
from seqppl.zoo.base import Model, Values

_MUCH_DATA = 5000


@dataclass(frozen=True)
class Task:
    model: Model
    data: Sequences
    target: Target
    info: ModelInfo
    rng: np.random.Generator
    init: Values
    starts: int | None
    progress: bool
    # The sites' values in a fit to most of the same data.
    warm_start: Values | None = None
    # Work for the main thread while the sampler compiles.
    meanwhile: Callable[[], None] = lambda: None

    def find_starts(self, default: int, target: Target | None = None) -> Starts:
        """One start if the user gave values to start from, and else `default`, unless they asked for a number.

        A warm start stands in for half of them. The rest may still find that the new data favours another mode.
        """
        target, warm = target or self.target, None if self.init or self.starts else self.warm_start
        count = self.starts or (1 if self.init else max(default // 2, 1) if warm else default)
        starts = find_starts(target, self.model, self.data, self.rng, count, self.init)
        if warm and np.isfinite(scores_at(target, point := locate(target, stack([warm])))).all():
            return starts._replace(points=np.vstack([point, starts.points]))
        return starts

    @property
    def much_data(self) -> bool:
        """Whether the density is dear, and likely to be close to a Gaussian's at one commanding peak."""
        return self.data.values.size >= _MUCH_DATA

    @property
    def searches_widely(self) -> bool:
        """Whether the user has left the search whole, and not cut it down to given values or a few starts."""
        return not self.init and (self.starts is None or self.starts >= self.model.search_width)

    @property
    def unpadded(self) -> Target:
        """The target with just the data's rows, for answers that are set beside them."""
        program = self.target.program
        return (
            self.target
            if len(program.y) == len(self.data.values)
            else replace(self.target, program=replace(program, model=self.model).on(self.data))
        )

    def bar(self, description: str, total: int | None, *, leave: bool = False) -> tqdm:
        return tqdm(total=total, desc=description, disable=not self.progress, leave=leave, file=sys.stderr)


@dataclass
class Estimate:
    draws: Values  # each (chain, draw, ...); a point estimate is one draw
    sample_stats: Values = field(default_factory=dict)
    # For point estimates: each parameter's standard error, and the bounds of its interval.
    errors: dict[str, Values] = field(default_factory=dict)
    # The distinct optima found: statistics of each, and the parameters there.
    mode_stats: Values = field(default_factory=dict)
    mode_values: Values = field(default_factory=dict)
    trace: np.ndarray | None = None
    log_weights: np.ndarray | None = None  # of an approximation's draws against the posterior
    numbers: dict[str, Any] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
