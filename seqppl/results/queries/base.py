"""What every group of queries can rely on."""

from functools import cached_property

from seqppl.data import Sequences
from seqppl.infer.estimate import Estimate
from seqppl.results.normal_draws import normal_replay
from seqppl.results.replay import Replay
from seqppl.zoo.base import Model


class Queries:
    """A part of `Fit`, which sets these attributes."""

    model: Model
    data: Sequences
    replay: Replay
    method: str
    estimate: Estimate

    @cached_property
    def _spread(self) -> Replay | None:
        return normal_replay(self.replay, self.method, self.estimate)

    @property
    def observed(self) -> Sequences:
        """The training data as the model observes it: `data`, unless a model of your own transforms it.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> fit.observed.to_pandas().head(2).round(2).tolist()
            [2.59, 2.2]
        """
        return self.replay.observe().data
