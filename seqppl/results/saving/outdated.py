"""A saved fit whose model can no longer be built as it was. Its draws and data remain."""

from pathlib import Path
from typing import Any

import xarray as xr

from seqppl.data import Sequences
from seqppl.infer.estimate import Estimate
from seqppl.results import diagnostics
from seqppl.results.fit import Fit
from seqppl.results.parameters import Naming
from seqppl.results.saving import container


def with_advice(estimate: Estimate, change: str) -> Estimate:
    """The estimate, whose first problem is now that its model has changed."""
    estimate.problems.insert(
        0,
        f"The model has changed since this fit was saved: {change}. The draws and the data are as they were, but it "
        "should be fitted again, as in seqppl.fit(model, fit.data).",
    )
    return estimate


class _StoredNaming(Naming):
    def __init__(self, posterior: xr.Dataset) -> None:
        self.names, self.angles = list(map(str, posterior)), ()
        self.dims = {name: tuple(map(str, posterior[name].dims[2:])) for name in self.names}
        self.labels = {dim: posterior[dim].values.tolist() for dims in self.dims.values() for dim in dims}


class OutdatedFit(Fit):
    """It reports its parameters. Whatever would run the model is refused."""

    def __init__(self, saved: container.Saved, model: Any, data: Sequences, estimate: Estimate) -> None:
        self.model, self.data, self.method, self.estimate = model, data, saved.description["method"], estimate
        self._saved, self.naming = saved, _StoredNaming(saved.groups["posterior"])
        # The file's names for the parameters have no slashes.
        for values in (estimate.draws, estimate.mode_values, *estimate.errors.values()):
            values |= {name.replace("/", "|"): value for name, value in values.items()}

    @property
    def replay(self) -> Any:  # type: ignore[override]
        raise ValueError(f"Only the parameters of this fit can be reported. {self.estimate.problems[0]}")

    @property
    def title(self) -> str:
        return f"{self.model}, fitted by {self.method} to {len(self.data.values):,} time steps"

    @property
    def notes(self) -> list[str]:
        return diagnostics.notes(self._summary, self.estimate)

    def groups(self, *, log_likelihood: bool | None) -> dict[str, xr.Dataset]:
        wanted = self._saved.groups.keys() - ({"log_likelihood"} if log_likelihood is False else set())
        return {name: self._saved.groups[name] for name in sorted(wanted)}

    def save(self, path: str | Path) -> None:
        description = self._saved.description | {"estimate": vars(self.estimate), "outdated": True}
        container.write(Path(path), self._saved.kind, description, self._saved.groups)
