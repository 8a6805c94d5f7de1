"""A fit's description, and its export to ArviZ."""

from functools import partial
from typing import Any

import xarray as xr

from seqppl.arguments import require_choice, require_whole
from seqppl.distributions import UnsupportedQuery
from seqppl.results import arviz_adapter, arviz_groups, pointwise
from seqppl.results.arviz_columns import by_column
from seqppl.results.asking import evenly, one_step
from seqppl.results.base import BaseFit
from seqppl.results.queries.base import Queries
from seqppl.results.replay import Replay
from seqppl.zoo.description import Description

_MIN_PRIOR_DRAWS = 1000


class ExportQueries(Queries, BaseFit):
    def _description(self) -> Description:
        if len(self.replay.info.observed) == 1:
            self.replay.site.require_unchanged()
        return self.model.describe(self.data)

    def to_arviz(
        self,
        *,
        by: str = "point",
        draws: int | None = None,
        log_likelihood: bool | None = None,
        predictive: bool | None = None,
        seed: int = 0,
    ) -> Any:
        """The fit as the installed ArviZ takes it, with the groups for its predictive and prior checks.

        Those groups, and a log-likelihood of over 20 million values, are computed only when they are read. Data of
        several columns has a variable for each.

        Args:
            by: the unit of `log_likelihood` and `posterior_predictive`, which describe the same law. "point" is y[t]
                given every other y, as LOO and LOO-PIT need. "step" is y[t] given the earlier ones, and "sequence" is
                a whole sequence. The terms of those two add up to the likelihood, as power scaling needs. Without
                a log-likelihood, the predictions are whole simulated sequences.
            draws: thins the posterior evenly to about so many draws, in every group.
            log_likelihood, predictive: by default each is there wherever it is valid, and quick enough. False leaves
                it out, and True gives the reason if it cannot be there.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False)
            >>> fit.to_arviz(by="sequence")["prior_predictive"]["y"].shape
            (1, 1000, 135)
        """
        require_choice("by", by, arviz_groups.UNITS)
        groups, values = self._draw_groups(), self.estimate.draws
        chains, length = (self.posterior.sizes[name] for name in ("chain", "draw"))
        if draws is not None and require_whole("draws", draws, minimum=1) < chains * length:
            chosen = evenly(-(-draws // chains), length)
            groups = {
                name: own.isel(draw=chosen).assign_coords(draw=range(len(chosen))) for name, own in groups.items()
            }
            values, length = {name: own[:, chosen] for name, own in values.items()}, len(chosen)
        replay, shape = arviz_groups.with_draws(self.replay, values), (chains, length)

        prior = arviz_groups.prior_draws(replay, max(replay.count, _MIN_PRIOR_DRAWS), seed) if replay.draws else None
        if replay.draws:
            groups["log_prior"] = arviz_groups.log_prior(replay, shape)
        if prior is not None:
            groups["prior"] = arviz_groups.prior(prior, self.posterior, self.naming)
        if by == "sequence" and (log_likelihood or (log_likelihood is None and replay.info.exact)):
            groups["log_likelihood"] = arviz_groups.log_likelihood_by_sequence(replay, shape)
        if len(replay.info.observed) == 1 or predictive:
            groups |= _data_groups(replay, shape, prior, seed, by, log_likelihood, predictive)
        return arviz_adapter.package(groups)


def _data_groups(
    replay: Replay,
    shape: tuple[int, int],
    prior: Any,
    seed: int,
    by: str,
    log_likelihood: bool | None,
    predictive: bool | None,
) -> dict[str, xr.Dataset]:
    question, wanted = one_step if by == "step" else pointwise.left_out, by != "sequence" and log_likelihood
    groups, kept = pointwise.scored_groups(replay, shape[0], question, log_likelihood=wanted)
    # ArviZ draws whole numbers as bars, and breaks their ties.
    data, whole = replay.observe().data, replay.law.support.is_discrete
    several = data.table.shape[1] > 1
    observed = groups["observed_data"] = groups["observed_data"].astype(int if whole and not several else float)
    try:
        if predictive is not False:
            replay.site.require_generative("Simulation")
            draw = partial(arviz_groups.predictive, replay, observed, kept)
            if prior is not None:
                groups["prior_predictive"] = draw((1, len(prior.points)), seed, "sequence", prior)
            groups["posterior_predictive"] = draw(shape, seed, by if "log_likelihood" in groups else "sequence")
    except UnsupportedQuery:
        if predictive:
            raise
    return by_column(groups, data.columns, whole=whole) if several else groups
