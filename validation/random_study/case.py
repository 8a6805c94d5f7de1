"""A simulated data set, with all that is known about it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

Values = dict[str, np.ndarray]
SUBJECTS, NEW_SUBJECTS, HISTORY = 12, 60, 8


@dataclass
class Case:
    model: Any
    data: pd.DataFrame
    truth: Values
    # By SciPy and textbook NumPy. Several values, where rounded data may be scored by density or by interval.
    log_likelihoods: Callable[[Values], list[float]] | None
    traits: list[str]
    options: dict[str, Any] = field(default_factory=dict)
    covered: tuple[str, ...] | None = None  # the parameters whose intervals should cover, if not all
    path: np.ndarray | None = None
    best_accuracy: float = 0.0  # the mean probability that the true parameters give the true states
    separating: str | None = None  # the parameter in which the states differ
    new_subjects: pd.DataFrame | None = None  # the last row of each is to be forecast


@dataclass
class Layout:
    """Sequences of equal length, end to end. With several, some further ones are new subjects."""

    length: int
    count: int = 1

    @property
    def trained(self) -> int:
        return self.length * self.count

    @property
    def lengths(self) -> list[int]:
        return [self.length] * self.count + [HISTORY + 1] * NEW_SUBJECTS * (self.count > 1)

    @property
    def subject(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @property
    def sequences(self) -> list[slice]:
        return [slice(k * self.length, (k + 1) * self.length) for k in range(self.count)]

    def gaps(self, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Blank a tenth of the training values, singly and in one run, after the first few of each sequence."""
        time = np.arange(len(y))
        start = rng.integers(self.trained - 6)
        blank = (rng.random(y.shape) < 0.08).T | ((time >= start) & (time < start + 5))
        return np.where((blank & (time < self.trained) & (time % self.length > 4)).T, np.nan, y)

    def tables(self, y: np.ndarray, x: np.ndarray | None) -> dict[str, Any]:
        """The fields of a `Case` that hold its data."""
        table = pd.DataFrame(y.reshape(len(y), -1)).add_prefix("y")
        options: dict[str, Any] = {"column": list(table)}
        table = table if x is None else table.assign(x=x)
        if self.count == 1:
            return {"data": table, "options": options}
        table = table.assign(id=self.subject, t=np.concatenate([np.arange(length) for length in self.lengths]))
        options |= {"id": "id", "time": "t"}
        return {"data": table[: self.trained], "options": options, "new_subjects": table[self.trained :]}

    def covariate(self, rng: np.random.Generator) -> np.ndarray:
        """Centred over the training rows, as a formula would centre it."""
        x = rng.normal(size=sum(self.lengths))
        return x - x[: self.trained].mean()


def one_of(rng: np.random.Generator, *options: Any) -> Any:
    return options[rng.integers(len(options))]


def units(rng: np.random.Generator) -> tuple[float, float]:
    """A scale and an origin."""
    scale = one_of(rng, 1.0, 10.0 ** rng.integers(-4, 5))
    return scale, scale * one_of(rng, 0, 0, 50, -1e5)


def sticky_chain(rng: np.random.Generator, states: int) -> np.ndarray:
    moves = rng.dirichlet(np.full(states, 5.0), states) * (1 - np.eye(states))
    stay = rng.uniform(0.85, 0.95, (states, 1))
    return stay * np.eye(states) + (1 - stay) * moves / moves.sum(1, keepdims=True)


def long_run(transition: np.ndarray) -> np.ndarray:
    return np.linalg.solve((np.eye(len(transition)) - transition + 1).T, np.ones(len(transition)))


def draw_path(rng: np.random.Generator, transitions: np.ndarray, lengths: list[int]) -> np.ndarray:
    """Under a matrix for each row, each sequence starting in the long run of its first."""
    path, starts = [0], set(np.cumsum([0, *lengths]).tolist())
    for t, transition in enumerate(transitions):
        path.append(rng.choice(len(transition), p=long_run(transition) if t in starts else transition[path[-1]]))
    return np.array(path[1:])
