"""The effects of shocks in a vector autoregression."""

import pandas as pd

from seqppl.results import impulses
from seqppl.results.queries.base import Queries


class ShockQueries(Queries):
    def impulse_response(
        self, steps: int, *, level: float = 0.95, orthogonal: bool = True, cumulative: bool = False
    ) -> pd.DataFrame:
        """Each column's response, 0 to `steps` steps after a shock to each: mean, sd, lower and upper.

        For a point estimate the mean is the response at that estimate, and the interval is from its standard errors.

        Args:
            steps: the last step.
            level: the share that the interval covers.
            orthogonal: whether the shocks are independent and of one standard deviation, with each moving at once only
                its own column and later ones (the Cholesky factor). Otherwise a shock is one unit in one column.
            cumulative: whether to sum the responses up to each step, as for the level of a series of changes.

        Example:
            >>> import numpy as np, pandas as pd, seqppl
            >>> walks = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)).cumsum(0), columns=["a", "b"])
            >>> fit = seqppl.fit(seqppl.zoo.VAR(1), walks, method="mle", progress=False)
            >>> round(float(fit.impulse_response(4).loc[(1, "a", "a"), "mean"]))  # step, response, shock
            1
        """
        kind = "cumulative" if cumulative else "response"
        return impulses.table(self.replay, lambda: self._spread, steps, level, orthogonal=orthogonal, kind=kind)

    def variance_decomposition(self, steps: int, *, level: float = 0.95) -> pd.DataFrame:
        """The share of each column's forecast variance, 1 to `steps` steps ahead, that is due to each orthogonal shock.

        The table is in the form of `impulse_response`.

        Example:
            >>> import numpy as np, pandas as pd, seqppl
            >>> walks = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)).cumsum(0), columns=["a", "b"])
            >>> fit = seqppl.fit(seqppl.zoo.VAR(1), walks, method="mle", progress=False)
            >>> fit.variance_decomposition(4).loc[(1, "a"), "mean"].tolist()
            [1.0, 0.0]
        """
        return impulses.table(self.replay, lambda: self._spread, steps, level, orthogonal=True, kind="share")
