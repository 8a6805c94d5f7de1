"""What every fit has, whether of a sequence model, a network, a tagger or word vectors."""

from dataclasses import replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from seqppl.infer.estimate import Estimate
from seqppl.results import arviz_adapter, diagnostics
from seqppl.results.parameters import Naming, summarise
from seqppl.results.saving import container
from seqppl.zoo.base import Values
from seqppl.zoo.description import Description

_WITHOUT_PRIORS = ("mle", "em", "least_squares", "yule_walker")


class BaseFit:
    """Estimated parameters, how far they can be trusted, and their export.

    A subclass adds its own queries, and writes `_data_size`, `_notes` and `_observation_groups`.
    """

    # The module with this fit's `KIND`, `contents` and `rebuild`. It builds fits, so it is imported late.
    _storage: ClassVar[str]
    # What follows from a poor variational approximation, and what to do.
    _if_approximation_fails: ClassVar[str] = "Its intervals are likely too narrow. Use method='nuts'."
    _has_unknowns = True

    def __init__(self, model: Any, method: str, estimate: Estimate, naming: Naming) -> None:
        self.model, self.method, self.estimate, self.naming = model, method, estimate, naming

    def _data_size(self) -> str:
        """The end of the title, as in "135 time steps"."""
        raise NotImplementedError

    def _notes(self) -> list[str]:
        raise NotImplementedError

    def _observation_groups(self, log_likelihood: bool | None) -> dict[str, xr.Dataset]:
        """ArviZ's groups for the data. None asks for the pointwise log-likelihood only if it is valid."""
        raise NotImplementedError

    # The parameters.

    @cached_property
    def posterior(self) -> xr.Dataset:
        """The draws, over chain, draw and named dimensions. A point estimate is a single draw.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False)
            >>> fit.posterior["noise_sd"].dims
            ('chain', 'draw')
        """
        return self.naming.dataset(self.naming.unwrapped(self.estimate.draws))

    @property
    def params(self) -> Values:
        """The posterior means, or the point estimate.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False)
            >>> fit.params["coefficients"].round(1).tolist()
            [0.3]
        """
        draws = self.naming.unwrapped(self.estimate.draws)
        return {name: np.asarray(draws[name].mean((0, 1))) for name in self.naming.names}

    @cached_property
    def _summary(self) -> pd.DataFrame:
        return summarise(self.naming, self.estimate)

    def summary(self) -> pd.DataFrame:
        """Mean, sd, 95% interval, effective sample size and r-hat. For a point estimate, sd is the standard error.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False)
            >>> list(fit.summary())
            ['mean', 'sd', '2.5%', '97.5%', 'ess_bulk', 'ess_tail', 'r_hat']
        """
        return self._summary.copy()

    # How far they can be trusted.

    @cached_property
    def problems(self) -> list[str]:
        """Why the fit should not be trusted, with what to try; empty if nothing was found.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False)
            >>> fit.problems
            []
        """
        problems = list(self.estimate.problems)
        if self.estimate.sample_stats:
            problems += diagnostics.sampling_problems(self._summary, self.estimate)
        if self.estimate.log_weights is not None:
            problems += diagnostics.approximation_problems(self.pareto_k, self._if_approximation_fails)
        return problems

    @property
    def notes(self) -> list[str]:
        """What else a reader of the results should know.

        Example:
            >>> import seqppl
            >>> sentences = [[("the", "DET"), ("dog", "NOUN"), ("runs", None), ("off", None)]]
            >>> seqppl.fit(seqppl.zoo.CRF(), sentences, method="map", progress=False).notes
            ['2 tags were missing, and were summed out.']
        """
        return self._notes()

    @property
    def diagnostics(self) -> dict[str, float]:
        """What the method settled on, such as the target acceptance, or the number of particles or iterations.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False)
            >>> fit.diagnostics["parameters"]
            3
        """
        return dict(self.estimate.numbers)

    @property
    def trace(self) -> np.ndarray:
        """The objective during the fit.

        That is EM's log-likelihood or a tagger's log posterior by iteration, SVI's ELBO by round, or Adam's checks.
        For word vectors it is the mean log-likelihood of a real pair with its noise, by epoch.

        Example:
            >>> import seqppl
            >>> sentences = seqppl.tagging.simulate_sentences(20)
            >>> trace = seqppl.fit(seqppl.zoo.CRF(), sentences, progress=False).trace
            >>> bool(trace[-1] > trace[0])
            True
        """
        if self.estimate.trace is None:
            raise AttributeError(f"A fit of this model by {self.method!r} keeps no trace.")
        return self.estimate.trace

    @cached_property
    def pareto_k(self) -> float:
        """How far SVI's approximation is from the posterior: good below 0.5, not to be trusted above 0.7.

        Example:
            >>> import seqppl
            >>> sentences = [[({"bias": 1}, "A"), ({"bias": 1}, "B")]]
            >>> fit = seqppl.fit(seqppl.zoo.CRF(prior_sd=0.2), sentences, method="svi", progress=False)
            >>> fit.pareto_k < 0.7
            True
        """
        if self.estimate.log_weights is None:
            raise AttributeError(f"Only SVI has a Pareto k, and the method was {self.method!r}.")
        return arviz_adapter.pareto_k(self.estimate.log_weights)

    # Output.

    def describe(self) -> Description:
        """The model's equations, and its priors as they were scaled. Print it, or show it in a notebook.

        Its `plot()` draws the graphical model.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False)
            >>> list(fit.describe().sections)
            ['Equations', 'Priors', 'Derived']
        """
        description = self._description()
        unused = self.method in _WITHOUT_PRIORS and "Priors" in description.sections
        notes = [*description.notes, *[f"method={self.method!r} does not use the priors."] * unused, *self.notes]
        return replace(description, title=self.title, notes=notes)

    def _description(self) -> Description:
        return self.model.describe()

    def groups(self, *, log_likelihood: bool | None = None) -> dict[str, xr.Dataset]:
        """The draws, the data and the pointwise log-likelihood, as the plain xarray datasets that a saved file holds.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False)
            >>> sorted(fit.groups(log_likelihood=False))
            ['observed_data', 'posterior']
        """
        return self._draw_groups() | self._observation_groups(log_likelihood)

    def _draw_groups(self) -> dict[str, xr.Dataset]:
        groups, coords = {"posterior": self.posterior}, {name: self.posterior[name] for name in ("chain", "draw")}
        if stats := self.estimate.sample_stats:
            groups["sample_stats"] = xr.Dataset({name: (tuple(coords), value) for name, value in stats.items()}, coords)
        return groups

    def to_arviz(self, *, log_likelihood: bool | None = None) -> Any:
        """The fit as the installed ArviZ takes it.

        A tagger's pointwise log-likelihood has a term for each sentence. `log_likelihood=False` leaves it out.

        Example:
            >>> import seqppl
            >>> fit = seqppl.fit(seqppl.zoo.CRF(), seqppl.tagging.simulate_sentences(20), progress=False)
            >>> fit.to_arviz(log_likelihood=False)["posterior"].sizes["draw"]
            1
        """
        return arviz_adapter.package(self.groups(log_likelihood=log_likelihood))

    def save(self, path: str | Path) -> None:
        """Write one netCDF file, which `seqppl.load` and ArviZ both read.

        It holds the training data too, except that word vectors keep only their vocabulary.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False)
            >>> fit.save("fit.nc")
            >>> seqppl.load("fit.nc").method
            'map'
        """
        storage = import_module(self._storage)
        container.write(Path(path), storage.KIND, *storage.contents(self))

    @property
    def title(self) -> str:
        """The model, the method and the size of the data, in one line.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False)
            >>> fit.title
            'AR(...), fitted by map to 135 time steps'
        """
        how = f"fitted by {self.method} to" if self._has_unknowns else "with known parameters, on"
        return f"{self.model}, {how} {self._data_size()}"

    def __repr__(self) -> str:
        warning = [diagnostics.warning_text(self.problems)] if self.problems else []
        return "\n".join([self.title, *self.notes, *warning])
