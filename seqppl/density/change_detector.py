"""Whether a user's model still computes what it did when it was fitted."""

from typing import Any

import numpy as np

from seqppl.density.preparation import ModelInfo
from seqppl.density.program import Program
from seqppl.density.target import Target, evaluate
from seqppl.runtime.placement import on_host


class ChangeDetector:
    """The fingerprint decides. But NumPyro orders its operations differently in each process, and a fingerprint with
    them, so a pickle carries the model's density at some points too."""

    def __init__(self, program: Program, info: ModelInfo) -> None:
        self._program, self._info = program, info
        self._fingerprint = program.fingerprint
        self._pickled_densities: np.ndarray | None = None

    def __getstate__(self) -> dict[str, Any]:
        known = self._fingerprint and self.unchanged()
        return vars(self) | {"_pickled_densities": self._densities(self._program) if known else None}

    def _densities(self, program: Program) -> np.ndarray:
        target = Target(program, self._info.latent_sites, self._info.exact)
        with on_host():
            return np.array([evaluate(target, z).value for z in np.random.default_rng(0).normal(size=(3, target.size))])

    def unchanged(self) -> bool:
        if not self._fingerprint:
            return True
        current, before = self._program.identified(), self._pickled_densities
        if current.fingerprint != self._fingerprint:
            if before is None or not np.allclose(self._densities(current), before, rtol=1e-9, equal_nan=True):
                return False
            self._fingerprint = current.fingerprint
        self._pickled_densities = None
        return True
