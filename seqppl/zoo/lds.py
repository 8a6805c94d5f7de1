"""The linear dynamical system, in a form that the data can identify."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.linalg import qr

from seqppl.arguments import require_whole
from seqppl.data import Sequences, require_observations, require_table
from seqppl.distributions import LinearGaussian
from seqppl.zoo.base import Dims, Model, Values
from seqppl.zoo.formulas.effects import Link, lift
from seqppl.zoo.identification.anchored import AnchoredBasis
from seqppl.zoo.identification.basis import Basis, CovariancePrior, noise_prior
from seqppl.zoo.identification.given import GivenBasis
from seqppl.zoo.identification.structure import measure_basis
from seqppl.zoo.priors.scaling import filled, lag_table, summarise

MAX_DIMENSIONS = 100


@dataclass(eq=False, repr=False)
class LDS(Model):
    """x[t] = transition x[t-1] + transition_offset + noise;  y[t] = observation x[t] + observation_offset + noise.

    Any change of basis of x fits equally well, so one basis is singled out. Each state is the noise-free
    value of an anchor column, less that column's mean. States beyond the number of columns are earlier
    values of the first ones. The observation noise is independent between columns.

    If `transition` or `observation` is fixed, in whole or in part, or has a prior, the states keep that basis instead.

    Args:
        latent_dim: the number of states.
        controls: a formula for inputs that push the state. Their weights are `transition_offset_effect`.
    """

    latent_dim: int
    _: KW_ONLY
    controls: str | None = None
    search_width: ClassVar[int] = 8

    def __post_init__(self) -> None:
        if self.controls is not None:
            self.formulas = {**self.formulas, "transition_offset": self.controls}
        super().__post_init__()
        require_whole("latent_dim", self.latent_dim, minimum=1)

    @property
    def _keeps_users_basis(self) -> bool:
        return self.given("transition") or self.given("observation")

    @property
    def _basis(self) -> Basis:
        return (GivenBasis if self._keeps_users_basis else AnchoredBasis)(self, self.latent_dim)

    def generate(self, y: Any) -> Any:
        basis, unit, step = self._basis, self.scales["sd"], self.scales["step"]
        spread, driven = basis.spread, basis.driven
        dynamics, loadings = spread[:, None] / spread, unit[:, None] / spread

        def covariance(name: str, sd: Any, entries: np.ndarray) -> tuple[Any, Link]:
            return CovariancePrior(sd, jnp.isnan(self.partly_fixed.get(name, 0.0))), _rescaling(entries)

        def location(centre: Any, size: Any, free: np.ndarray | None = None) -> tuple[Any, Link]:
            return dist.Normal(centre, 2.5 * size), Link(jnp.add, size, free=free)

        # For each parameter: the prior of its other entries if some are fixed, and the link of its formula.
        moved = np.broadcast_to(driven[:, None], dynamics.shape)
        parts = {
            "transition": (dist.Normal(0, dynamics), Link(jnp.add, 0.3 * dynamics, free=moved)),
            "observation": (dist.Normal(0, 2 * loadings), Link(jnp.add, 0.3 * loadings)),
            "observation_offset": location(basis.typical["observation_offset"], unit),
            "initial_mean": location(basis.typical["initial_mean"], spread),
            "initial_cov": covariance("initial_cov", 2.5 * spread, np.ones(len(spread), bool)),
            "transition_offset": location(0, spread, driven),
            "transition_cov": covariance("transition_cov", basis.step, driven),
            "observation_cov": covariance("observation_cov", step, np.ones(len(unit), bool)),
        }
        # What a builder may read: the parameters before it, and the effects of the controls.
        known: dict[str, Any] = {}
        builders = basis.builders(known) | {
            "initial_cov": lambda: jnp.diag((2.5 * spread) ** 2),
            "observation_cov": lambda: jnp.diag(self.sample("_observation_sd", noise_prior(step)) ** 2),
        }
        with numpyro.handlers.trace() as sites:
            pushes = self.varied("transition_offset", jnp.zeros(len(spread)), parts["transition_offset"][1])
        known |= {name: site["value"] for name, site in sites.items()}
        system = {}
        for name, (direct, link) in parts.items():
            known[name] = value = self.derive(name, direct.shape(), builders[name], direct)
            system[name] = (
                lift(jnp.add, value, pushes) if name == "transition_offset" else self.varied(name, value, link)
            )
        return numpyro.sample("y", LinearGaussian(**system, length=len(y)), obs=y)

    def values(self, data: Sequences) -> np.ndarray:
        return data.table

    def check(self, data: Sequences) -> None:
        require_table(data, "LDS")

    def measure(self, data: Sequences) -> dict[str, Any]:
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

    def parameter_dims(self) -> Dims:
        return {
            "transition": ("latent", "other_latent"),
            "transition_offset": ("latent",),
            "transition_cov": ("latent", "other_latent"),
            "observation": ("column", "latent"),
            "observation_offset": ("column",),
            "observation_cov": ("column", "other_column"),
            "initial_mean": ("latent",),
            "initial_cov": ("latent", "other_latent"),
        }

    def labels(self, data: Sequences) -> dict[str, Sequence[Any]]:
        names = self._basis.names(data)
        return dict.fromkeys(("latent", "other_latent", "state"), names) | dict.fromkeys(
            ("column", "other_column"), data.columns
        )

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        basis = self._basis
        sites = basis.guess(data, rng)
        noise = np.resize(sites["_state_sd"], self.latent_dim)
        # Sites of their own, if some of their entries are fixed.
        whole = basis.typical | {
            "initial_cov": np.diag((2.5 * basis.spread) ** 2),
            "transition_offset": rng.normal(0, 0.1 * noise),
            "transition_cov": np.diag(noise**2),
            "observation_cov": np.diag(sites["_observation_sd"] ** 2),
        }
        return sites | {
            name: np.where(np.isnan(held), whole[name], held)
            for name, held in self.partly_fixed.items()
            if name in whole
        }

    def as_sites(self, values: Values) -> Values:
        readings = self._basis.readings(values | self.fixed)
        readings["observation_cov"] = {"_observation_sd": lambda r: np.sqrt(np.diag(r))}
        wanted = [name for name in readings if name in values and not self.given(name)]
        return values | {site: read(values[name]) for name in wanted for site, read in readings[name].items()}

    def maximise(self, expectations: Any, values: Values, data: Sequences) -> Values:
        if self.formulas or self.priors:
            return {}
        return self.as_sites(self._basis.maximise(expectations, values, data))

    def degeneracy(self, values: Values, expectations: Any, data: Sequences) -> str | None:
        cov = values["observation"] @ values["transition_cov"] @ values["observation"].T + values["observation_cov"]
        step = self.scales["step"]
        if np.linalg.eigvalsh(cov / np.outer(step, step))[0] < 1e-11:
            return "some combination of the columns is predicted exactly, so its variance collapses (observation_cov)"
        return None


def _rescaling(entries: np.ndarray) -> Link:
    """The link under which effects on the diagonal of a covariance multiply its standard deviations."""

    def shift(cov: Any, by: Any) -> Any:
        factor = jnp.exp(jnp.diagonal(by, axis1=-2, axis2=-1))
        return cov * factor[..., None] * factor[..., None, :]

    return Link(shift, free=np.diag(entries))
