"""Input checks and starting values of the linear dynamical system, and its choice of basis."""

from typing import Any, ClassVar

import numpy as np
from scipy.linalg import qr

from seqppl.arguments import require_whole
from seqppl.data import Sequences, require_observations
from seqppl.zoo.base import Labels, Values
from seqppl.zoo.estimation.inputs import Multivariate
from seqppl.zoo.estimation.tables import filled, lag_table
from seqppl.zoo.formulas.effects import mean_offset
from seqppl.zoo.identification.anchored import AnchoredBasis
from seqppl.zoo.identification.basis import Basis
from seqppl.zoo.identification.given import GivenBasis
from seqppl.zoo.identification.structure import measure_basis
from seqppl.zoo.priors.scaling import summarise

MAX_DIMENSIONS = 100


class LDSEstimation(Multivariate):
    latent_dim: int
    controls: str | None
    search_width: ClassVar[int] = 8

    def __post_init__(self) -> None:
        super().__post_init__(transition_offset=self.controls)
        require_whole("latent_dim", self.latent_dim, minimum=1)

    @property
    def _keeps_users_basis(self) -> bool:
        return self.given("transition") or self.given("observation")

    @property
    def basis(self) -> Basis:
        return (GivenBasis if self._keeps_users_basis else AnchoredBasis)(self, self.latent_dim)

    @property
    def locations(self) -> tuple[str, ...]:
        return ("observation_offset",)

    def measure(self, data: Sequences) -> dict[str, Any]:
        data = self.less_offsets(data)
        if max(self.latent_dim, len(data.columns)) > MAX_DIMENSIONS:
            raise ValueError(
                f"{self} on {len(data.columns):,} columns is too large: the limit is {MAX_DIMENSIONS} states and "
                f"{MAX_DIMENSIONS} columns. If each row of the data is a sequence, pass list(data)."
            )
        require_observations(data, 2 * self.latent_dim + 4, f"{self.latent_dim} latent states")
        scales: dict[str, Any] = {name: value.reshape(-1) for name, value in summarise(data).items()}
        y = (filled(data) - scales["mean"]) / scales["sd"]
        past = np.nan_to_num(lag_table(y, data, max(2, self.latent_dim))).reshape(len(y), -1)
        # Noise is unrelated to the past, so the past shows which columns carry the state. Pivoting picks
        # as anchors those that carry the most, and the most distinct, parts of it.
        directions, strengths, _ = np.linalg.svd(y.T @ past, full_matrices=False)
        pivots = qr((directions * strengths)[:, : self.latent_dim].T, mode="r", pivoting=True)[1]
        order = np.concatenate([np.sort(pivots[: self.latent_dim]), np.sort(pivots[self.latent_dim :])])
        step = np.sqrt(np.mean(np.diff(y, axis=0) ** 2, 0)) * scales["sd"]
        scales |= {"order": order, "step": step}
        return scales | (measure_basis(self, self.latent_dim, scales, data) if self._keeps_users_basis else {})

    def labels(self, data: Sequences) -> Labels:
        states = dict.fromkeys(("latent", "other_latent", "state"), self.basis.names(data))
        return states | dict.fromkeys(("column", "other_column"), data.columns)

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        basis = self.basis
        sites = basis.guess(self.less_offsets(data), rng)
        noise = np.resize(sites["_state_sd"], self.latent_dim)
        # Sites of their own, if some of their entries are fixed.
        whole = basis.typical | {
            "initial_cov": np.diag((2.5 * basis.spread) ** 2),
            "transition_offset": rng.normal(-mean_offset(self, "transition_offset") * basis.driven, 0.1 * noise),
            "transition_cov": np.diag(noise**2),
            "observation_cov": np.diag(sites["_observation_sd"] ** 2),
        }
        partly = {name: held for name, held in self.partly_fixed.items() if name in whole}
        return sites | {name: np.where(np.isnan(held), whole[name], held) for name, held in partly.items()}

    def as_sites(self, values: Values) -> Values:
        readings = self.basis.readings(values | self.fixed)
        readings["observation_cov"] = {"_observation_sd": lambda r: np.sqrt(np.diag(r))}
        wanted = [name for name in readings if name in values and not self.given(name)]
        return values | {site: read(values[name]) for name in wanted for site, read in readings[name].items()}

    def maximise(self, expectations: Any, values: Values, data: Sequences) -> Values:
        if self.formulas or self.priors:
            return {}
        return self.as_sites(self.basis.maximise(expectations, values, data))

    def degeneracy(self, values: Values, expectations: Any, data: Sequences) -> str | None:
        cov = values["observation"] @ values["transition_cov"] @ values["observation"].T + values["observation_cov"]
        step = self.scales["step"]
        if np.linalg.eigvalsh(cov / np.outer(step, step))[0] < 1e-11:
            return "some combination of the columns is predicted exactly, so its variance collapses (observation_cov)"
        return None
