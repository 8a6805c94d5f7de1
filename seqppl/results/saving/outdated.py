"""A saved fit whose model can no longer be built as it was. Its draws and data remain."""

from pathlib import Path
from typing import Any

import xarray as xr

from seqppl.data import Sequences
from seqppl.infer.estimate import Estimate
from seqppl.results import diagnostics
from seqppl.results.base import BaseFit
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


def _stored_naming(posterior: xr.Dataset) -> Naming:
    dims = {str(name): tuple(map(str, draws.dims[2:])) for name, draws in posterior.items()}
    return Naming(list(dims), dims, {dim: posterior[dim].values.tolist() for own in dims.values() for dim in own})


class OutdatedFit(Fit):
    """It reports its parameters. Whatever would run the model is refused."""

    def __init__(self, saved: container.Saved, model: Any, data: Sequences, estimate: Estimate) -> None:
        BaseFit.__init__(self, model, saved.description["method"], estimate, _stored_naming(saved.groups["posterior"]))
        self.data, self._saved = data, saved
        # The draws as they were reported, with angles unwrapped. The file's names for them have no slashes.
        estimate.draws |= saved.draws(self.naming.names)
        for values in (estimate.mode_values, *estimate.errors.values()):
            values |= {name.replace("/", "|"): value for name, value in values.items()}

    @property
    def replay(self) -> Any:  # type: ignore[override]
        raise ValueError(f"Only the parameters of this fit can be reported. {self.estimate.problems[0]}")

    def _notes(self) -> list[str]:
        return diagnostics.notes(self._summary, self.estimate)

    def _observation_groups(self, log_likelihood: bool | None) -> dict[str, xr.Dataset]:
        wanted = ("observed_data",) if log_likelihood is False else ("observed_data", "log_likelihood")
        return {name: group for name, group in self._saved.groups.items() if name in wanted}

    to_arviz = BaseFit.to_arviz  # type: ignore[assignment]

    def save(self, path: str | Path) -> None:
        description = self._saved.description | {"estimate": vars(self.estimate), "outdated": True}
        container.write(Path(path), self._saved.kind, description, self._saved.groups)
