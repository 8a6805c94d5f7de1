"""What a fit found in a story, and the story's states under the names of its own sites."""

import copy
from collections.abc import Callable
from functools import wraps
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from seqppl.arguments import require_whole
from seqppl.infer.estimate import Estimate
from seqppl.marginalize import Structure
from seqppl.marginalize.report import algorithm
from seqppl.results.asking import evenly
from seqppl.results.queries.prediction import PredictionQueries
from seqppl.results.queries.states import StateQueries
from seqppl.results.replay import Draws
from seqppl.results.tables import over_time, statistics_table, tails
from seqppl.zoo.custom import Custom


def _as_in(method: Callable[..., Any]) -> Any:
    return wraps(method, assigned=("__doc__",))


class StoryQueries(StateQueries, PredictionQueries):
    estimate: Estimate
    _chain: str | None = None

    @property
    def story(self) -> Structure | None:
        """For a model written with `scan`: its sites, what each reads, and its states. None for any other model.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> print(seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False).story)
            None
        """
        return self.model.story if isinstance(self.model, Custom) else None

    @property
    def algorithm(self) -> str | None:
        """How the path of a model written with `scan` was dealt with. None for any other model.

        It is "forward algorithm", "Kalman filter" or "direct evaluation", which are exact; or else
        "Laplace approximation", "sampled path" or "particle filter", and `notes` then names the line that is why.

        Example:
            >>> import numpyro, numpyro.distributions as dist
            >>> from numpyro.contrib.control_flow import scan
            >>> import seqppl
            >>> def walk(y):
            ...     def step(level, value):
            ...         level = numpyro.sample("level", dist.Normal(level, 40.0))
            ...         numpyro.sample("y", dist.Normal(level, 120.0), obs=value)
            ...         return level, None
            ...
            ...     scan(step, 1000.0, y)
            >>> seqppl.fit(walk, seqppl.datasets.load("nile"), progress=False).algorithm
            'Kalman filter'
        """
        model = self.model
        if not isinstance(model, Custom) or model.survey is None:
            return None
        return " and ".join(dict.fromkeys(algorithm(scan, model.path) for scan in model.survey.scans))

    # Several discrete chains.

    @property
    def _sizes(self) -> dict[str, int]:
        story = self.story
        return dict(story.states) if story and story.discrete and len(story.states) > 1 else {}

    @property
    def chains(self) -> dict[str, Self]:
        """For a story with several discrete chains: by site, the fit as if that chain were its only state. Else empty.

        The fit itself gives every chain's probabilities and paths side by side.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False).chains
            {}
        """
        views = {name: copy.copy(self) for name in self._sizes if self._chain is None}
        for name, view in views.items():
            view._chain = name
        return views

    def _marginals(self, joint: pd.DataFrame) -> pd.DataFrame:
        if not (sizes := self._sizes):
            return joint
        probs = joint.to_numpy().reshape(len(joint), *sizes.values())
        each = {
            name: pd.DataFrame(np.moveaxis(probs, k + 1, 1).reshape(len(joint), size, -1).sum(-1), joint.index)
            for k, (name, size) in enumerate(sizes.items())
        }
        table = pd.concat(each, axis=1, names=["site", "state"])
        return table if self._chain is None else table[self._chain]

    def _digits(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        joint = self.replay.state_labels(self.replay.law.states).get_indexer(labels.ravel()).reshape(labels.shape)
        return dict(zip(self._sizes, np.unravel_index(joint, list(self._sizes.values())), strict=True))

    # A path that NUTS sampled.

    def _sampled_paths(self, data: Any) -> np.ndarray | None:
        """[draw, time, entry] for the training data. They are exact draws, where a particle filter's would be noisy."""
        model, story = self.model, self.story
        if data is not None or story is None or not (isinstance(model, Custom) and model.path == "kept"):
            return None
        parts = [self.estimate.draws[name] for name, _ in story.states]
        paths = np.concatenate([part.reshape(-1, part.shape[2], part[0, 0, 0].size) for part in parts], -1)
        return paths if paths.shape[1] == len(self.observed.values) and not self.replay.law.conditioned_on else None

    @property
    @_as_in(StateQueries.state_labels)
    def state_labels(self) -> pd.Index:  # type: ignore[override]
        if self._chain is None:
            return super().state_labels
        return pd.RangeIndex(self._sizes[self._chain], name="state")

    @_as_in(StateQueries.filter)
    def filter(self, data: Any = None, *, level: float = 0.95, draws: Draws = None) -> pd.DataFrame:
        return self._marginals(super().filter(data, level=level, draws=draws))

    @_as_in(StateQueries.smooth)
    def smooth(self, data: Any = None, *, level: float = 0.95, draws: Draws = None) -> pd.DataFrame:
        if (paths := self._sampled_paths(data)) is None:
            return self._marginals(super().smooth(data, level=level, draws=draws))
        lower, upper = np.quantile(paths, tails(level), axis=0)
        statistics = {"mean": paths.mean(0), "sd": paths.std(0), "lower": lower, "upper": upper}
        return statistics_table(statistics, self.observed.index, self.state_labels)

    @_as_in(StateQueries.viterbi)
    def viterbi(self, data: Any = None, *, draws: Draws = None) -> pd.Series | pd.DataFrame:
        if self._sampled_paths(data) is not None:
            return self.smooth()["mean"]
        path = super().viterbi(data, draws=draws)
        if not self._sizes:
            return path
        table = pd.DataFrame(self._digits(path.to_numpy()), path.index).rename_axis(columns="site")
        return table if self._chain is None else table[self._chain]

    @_as_in(StateQueries.sample_states)
    def sample_states(self, draws: int = 100, data: Any = None, *, seed: int = 0) -> xr.DataArray:
        if (sampled := self._sampled_paths(data)) is not None:
            chosen = evenly(require_whole("draws", draws, minimum=1), len(sampled), seed)
            return over_time(sampled[chosen], self.observed.index, "states", self.state_labels)
        paths = super().sample_states(draws, data, seed=seed)
        if not self._sizes:
            return paths
        each = {name: paths.copy(data=own) for name, own in self._digits(paths.to_numpy()).items()}
        if self._chain is not None:
            return each[self._chain]
        return xr.concat(list(each.values()), pd.Index(list(each), name="site")).transpose(..., "site")

    @_as_in(PredictionQueries.forecast)
    def forecast(self, *arguments: Any, **options: Any) -> pd.DataFrame:
        table = super().forecast(*arguments, **options)
        if not self._sizes:
            return table
        probs = self._marginals(table.pop("state"))
        return pd.concat([table, probs if self._chain is None else pd.concat({"state": probs}, axis=1)], axis=1)
