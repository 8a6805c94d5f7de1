"""A series as the sum of its parts."""

from typing import Any

import numpy as np
import pandas as pd

from seqppl.distributions import SequenceDistribution, UnsupportedQuery
from seqppl.results.history import require_scored
from seqppl.results.queries.base import Queries
from seqppl.results.tables import mixture_statistics, statistics_table, tails


def _components(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return law.components(y)


class ComponentQueries(Queries):
    @property
    def has_components(self) -> bool:
        """Whether the model writes its data as a sum of parts, as `zoo.Structural` does.

        Example:
            >>> import seqppl
            >>> nile = seqppl.datasets.load("nile")
            >>> seqppl.fit(seqppl.zoo.Structural(), nile, method="map", starts=2, progress=False).has_components
            True
        """
        return self.replay.law.provides("components")

    def components(self, data: Any = None, *, level: float = 0.95, draws: int | None = None) -> pd.DataFrame:
        """The series decomposed, given all the data: the mean, sd, lower and upper of each part at each time.

        The parts are the level, each season, the cycle, the autoregression, each drifting coefficient times its
        covariate, the regression, and the `irregular` that is left. Their means sum to the data. For counts they
        are on the scale of the link, with no irregular. The slope and the drifting coefficients are in `smooth`.

        Example:
            >>> import seqppl
            >>> nile = seqppl.datasets.load("nile")
            >>> fit = seqppl.fit(seqppl.zoo.Structural(), nile, method="map", starts=2, progress=False)
            >>> list(fit.components()["mean"])
            ['level', 'irregular']
        """
        replay = self.replay
        if not self.has_components:
            raise UnsupportedQuery(f"{self.model} is not a sum of parts. To decompose a series, fit zoo.Structural.")
        tails(level)
        obs = replay.observe(data)
        replay.require_possible(obs)
        if data is not None:
            require_scored(replay, obs, "to decompose")
        count = replay.answers(obs, draws)
        statistics = mixture_statistics(replay.ask(_components, obs, draws=count), count, level)
        names = self.model.coords(self.data).get("part", range(np.shape(statistics["mean"])[-1]))
        return statistics_table(statistics, obs.data.index, pd.Index(names, name="component"))
