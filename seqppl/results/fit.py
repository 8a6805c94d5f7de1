"""The result of fitting a model."""

import copy
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from seqppl.data import Sequences
from seqppl.density.preparation import ModelInfo
from seqppl.density.program import Program
from seqppl.infer.estimate import Estimate
from seqppl.results import diagnostics, pointwise
from seqppl.results.base import BaseFit
from seqppl.results.parameters import Naming
from seqppl.results.queries.chain import ChainQueries
from seqppl.results.queries.checks import CheckQueries
from seqppl.results.queries.components import ComponentQueries
from seqppl.results.queries.export import ExportQueries
from seqppl.results.queries.shocks import ShockQueries
from seqppl.results.queries.stories import StoryQueries
from seqppl.results.replay import Draws, Replay
from seqppl.zoo.base import Model


class Fit(
    StoryQueries,
    ChainQueries,
    CheckQueries,
    ComponentQueries,
    ShockQueries,
    ExportQueries,
    BaseFit,
):
    """A fitted model. Every answer about the states or the future averages over the parameters' draws.

    Methods that take `data` answer for that data, at the fitted parameters, and for the training data
    without it. The random intercepts of a new subject are inferred from its data and integrated over.
    An average takes draws until its Monte Carlo error is at most 0.01 for a probability, and otherwise 3% of the sd.
    `draws` asks instead for so many evenly spaced draws, or for "all".

    Attributes:
        model: the model, with its priors frozen to the training data.
        data: the training data.
        method: how it was fitted.

    Example:
        >>> import seqppl
        >>> gnp = seqppl.datasets.load("gnp")
        >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
        >>> fit.smooth().shape
        (135, 2)
    """

    model: Model
    _storage = "seqppl.results.saving.storage"

    def __init__(
        self,
        model: Model,
        data: Sequences,
        method: str,
        estimate: Estimate,
        program: Program,
        info: ModelInfo,
    ) -> None:
        super().__init__(model, method, estimate, Naming.of(model, data, info))
        self.data, self._has_unknowns = data, bool(info.latent_sites)
        self.replay = Replay(model, program, info, data, estimate.draws)

    def thin(self, draws: Draws) -> Self:
        """A copy whose states, forecasts and checks come from so many evenly spaced draws, or from "all".

        Its parameters, their summary and a saved file still have every draw.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="prior", draws=20, progress=False)
            >>> fit.thin(5).forecast(4).shape
            (4, 4)
        """
        thinned = copy.copy(self)
        thinned.replay = self.replay.thin(draws)
        return thinned

    @property
    def is_network(self) -> bool:
        """Whether the model is a neural network, which is slow to simulate.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> fit.is_network
            False
        """
        return self.replay.law.provides("network")

    @property
    def is_gaussian(self) -> bool:
        """Whether the values are jointly normal at given parameters, so that no interval needs simulation.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False).is_gaussian
            True
        """
        return self.replay.law.jointly_normal

    @property
    def warning(self) -> str | None:
        """The `problems` as one message, as `FitWarning` gave it; None if there are none.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False)
            >>> print(fit.warning)
            None
        """
        return diagnostics.warning_text(self.problems) if self.problems else None

    @property
    def modes(self) -> pd.DataFrame:
        """The distinct modes that the search found, one a column: their weight, then the parameters there.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> "mean[0]" in fit.modes.index
            True
        """
        stats, values = self.estimate.mode_stats, self.estimate.mode_values
        if not stats:
            return pd.DataFrame()
        parameters = pd.DataFrame(self.naming.flatten(values, 1).T, self.naming.entries())
        return pd.concat([pd.DataFrame(stats).T, parameters.loc[self._summary.index]]).rename_axis(columns="mode")

    def _notes(self) -> list[str]:
        return self.model.remarks(self.data) + self.replay.notes + diagnostics.notes(self._summary, self.estimate)

    def _number(self, name: str) -> float:
        if self.method == "adam" and name == "log_likelihood":
            return float(self.log_score().sum())
        if self.method == "adam":
            raise AttributeError("AIC and BIC do not suit a network. Use seqppl.compare(fits, data=later_data).")
        if name not in self.estimate.numbers:
            raise AttributeError(
                f"This is for point estimates, and the method was {self.method!r}. Use seqppl.compare."
            )
        return self.estimate.numbers[name]

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood at the point estimate.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False)
            >>> round(fit.log_likelihood)
            -192
        """
        return self._number("log_likelihood")

    @property
    def aic(self) -> float:
        """Akaike's information criterion.

        Between models that condition on different first values, use `seqppl.compare`, which scores the same points.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False)
            >>> round(fit.aic)
            390
        """
        return 2 * self._number("parameters") - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """The Bayesian information criterion. Its sample size is the number of time steps that are scored.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False)
            >>> round(fit.bic)
            399
        """
        parameters = self._number("parameters")
        scored = np.count_nonzero(~np.isnan(self.replay.first_terms(self.replay.observe())))
        return float(parameters * np.log(scored) - 2 * self.log_likelihood)

    def _observation_groups(self, log_likelihood: bool | None) -> dict[str, xr.Dataset]:
        return pointwise.observation_groups(self.replay, self.posterior.sizes["chain"], log_likelihood=log_likelihood)

    def plot(self) -> Any:
        """A one-page overview that suits the model, as a matplotlib figure.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> fit.plot().savefig("overview.png")
        """
        from seqppl.plots import overview  # Plots stand above results, and matplotlib is slow to import.

        return overview(self)

    def _data_size(self) -> str:
        sequences = f" in {len(self.data.lengths):,} sequences" if len(self.data.lengths) > 1 else ""
        return f"{len(self.data.values):,} time steps{sequences}"
