"""What the fits of sequence models and of taggers have in common."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqppl.infer.estimate import Estimate
from seqppl.results import arviz_adapter, diagnostics
from seqppl.results.parameters import Naming, summarise


class Estimated:
    """Estimated parameters, and how far they can be trusted. A subclass adds `posterior`, `title` and `notes`."""

    method: str
    estimate: Estimate
    naming: Naming
    posterior: Any
    title: Any
    notes: Any
    # What follows from a poor variational approximation, and what to do.
    _if_approximation_fails = "Its intervals are likely too narrow. Use method='nuts'."

    @cached_property
    def _summary(self) -> pd.DataFrame:
        return summarise(self.naming, self.estimate, chains=bool(self.estimate.sample_stats))

    def summary(self) -> pd.DataFrame:
        """Mean, sd, 95% interval, ESS and r-hat. For a point estimate, sd is the standard error."""
        return self._summary.copy()

    @cached_property
    def problems(self) -> list[str]:
        """Why the fit should not be trusted, with what to try; empty if nothing was found."""
        problems = list(self.estimate.problems)
        if self.estimate.sample_stats:
            problems += diagnostics.sampling_problems(self._summary, self.estimate)
        if self.estimate.log_weights is not None:
            problems += diagnostics.approximation_problems(self.pareto_k, self._if_approximation_fails)
        return problems

    @property
    def diagnostics(self) -> dict[str, float]:
        """What the method settled on, such as the target acceptance, or the number of particles or iterations."""
        return dict(self.estimate.numbers)

    @property
    def trace(self) -> np.ndarray:
        """EM's log-likelihood, or a tagger's log posterior, from the start; SVI's ELBO by round; or Adam's checks."""
        if self.estimate.trace is None:
            raise AttributeError(f"A fit of this model by {self.method!r} keeps no trace.")
        return self.estimate.trace

    @cached_property
    def pareto_k(self) -> float:
        """How far SVI's approximation is from the posterior: good below 0.5, not to be trusted above 0.7."""
        if self.estimate.log_weights is None:
            raise AttributeError(f"Only SVI has a Pareto k, and the method was {self.method!r}.")
        return arviz_adapter.pareto_k(self.estimate.log_weights)

    def _parameter_groups(self) -> dict[str, xr.Dataset]:
        groups, coords = {"posterior": self.posterior}, {name: self.posterior[name] for name in ("chain", "draw")}
        if stats := self.estimate.sample_stats:
            groups["sample_stats"] = xr.Dataset({name: (tuple(coords), value) for name, value in stats.items()}, coords)
        return groups

    def __repr__(self) -> str:
        warning = [diagnostics.warning_text(self.problems)] if self.problems else []
        return "\n".join([self.title, *self.notes, *warning])
