"""The linear dynamical system, in a form that the data can identify."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.linalg import qr
from scipy.ndimage import uniform_filter1d

from seqppl.arguments import require_whole
from seqppl.data import Sequences, require_observations, require_table
from seqppl.distributions import LinearGaussian
from seqppl.zoo import lds_em
from seqppl.zoo.base import Dims, Model, Values
from seqppl.zoo.correlation import cholesky
from seqppl.zoo.effects import Link
from seqppl.zoo.scaling import filled, lag_table, regress, summarise

MOST_DIMENSIONS = 100


@dataclass(eq=False, repr=False)
class LDS(Model):
    """x[t] = transition x[t-1] + transition_offset + noise;  y[t] = observation x[t] + observation_offset + noise.

    Any change of basis of x fits equally well, so one basis is singled out. Each state is the noise-free
    value of an anchor column, less that column's mean. States beyond the number of columns are earlier
    values of the first ones. The observation noise is independent between columns.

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
    def _sizes(self) -> tuple[int, int, int]:
        """The numbers of states, of columns, and of anchors."""
        columns = len(self.scales["sd"])
        return self.latent_dim, columns, min(self.latent_dim, columns)

    @property
    def _state_unit(self) -> Any:
        states, _, anchors = self._sizes
        return self.scales["sd"][self.scales["order"][np.arange(states) % anchors]]

    def generate(self, y: Any) -> Any:
        states, columns, anchors = self._sizes
        order, centre, unit, state_unit = (
            self.scales["order"],
            self.scales["mean"],
            self.scales["sd"],
            self._state_unit,
        )
        others, step = order[anchors:], self.scales["step"]
        in_column_order = jnp.argsort(order)

        def transition() -> Any:
            ratio = state_unit[:anchors, None] / state_unit
            return jnp.vstack([self.sample("_dynamics", dist.Normal(0, ratio)), jnp.eye(states - anchors, states)])

        def transition_offset() -> Any:
            return jnp.pad(self.sample("_drift", dist.Normal(0, state_unit[:anchors])), (0, states - anchors))

        def transition_cov() -> Any:
            root = jnp.diag(self.sample("_state_sd", dist.Gamma(2.0, 2.5 / step[order[:anchors]])))
            if anchors > 1:
                root = root @ self.sample("_state_correlation", dist.LKJCholesky(anchors, 2.0))
            return jnp.pad(root @ root.T, (0, states - anchors))

        def observation() -> Any:
            rows = [jnp.eye(anchors, states)]
            if columns > anchors:
                rows.append(self.sample("_loadings", dist.Normal(0, 2 * unit[others, None] / state_unit)))
            return jnp.vstack(rows)[in_column_order]

        def observation_offset() -> Any:
            shifts = self.sample("_shifts", dist.Normal(0, 2 * unit[others])) if columns > anchors else jnp.zeros(0)
            return centre + jnp.pad(shifts, (anchors, 0))[in_column_order]

        def observation_cov() -> Any:
            return jnp.diag(self.sample("_observation_sd", dist.Gamma(2.0, 2.5 / step)) ** 2)

        driven = np.arange(states) < anchors
        square, wide = (states, states), (columns, states)
        dynamics = Link(jnp.add, 0.3 * state_unit[:, None] / state_unit, free=np.broadcast_to(driven[:, None], square))
        parts = {
            "initial_mean": ((states,), lambda: jnp.zeros(states), Link(jnp.add, state_unit)),
            "initial_cov": (
                square,
                lambda: jnp.diag((2.5 * state_unit) ** 2),
                _rescaling(np.ones(states, bool)),
            ),
            "transition": (square, transition, dynamics),
            "transition_offset": ((states,), transition_offset, Link(jnp.add, state_unit, free=driven)),
            "transition_cov": (square, transition_cov, _rescaling(driven)),
            "observation": (wide, observation, Link(jnp.add, 0.3 * unit[:, None] / state_unit)),
            "observation_offset": ((columns,), observation_offset, Link(jnp.add, unit)),
            "observation_cov": ((columns, columns), observation_cov, _rescaling(np.ones(columns, bool))),
        }
        system = {
            name: self.varied(name, self.derive(name, shape, build), link)
            for name, (shape, build, link) in parts.items()
        }
        return numpyro.sample("y", LinearGaussian(**system, length=len(y)), obs=y)

    def values(self, data: Sequences) -> np.ndarray:
        return data.table

    def check(self, data: Sequences) -> None:
        require_table(data, "LDS")

    def measure(self, data: Sequences) -> dict[str, Any]:
        if max(self.latent_dim, len(data.columns)) > MOST_DIMENSIONS:
            raise ValueError(
                f"{self} on {len(data.columns):,} columns is too large: the limit is {MOST_DIMENSIONS} states and "
                f"{MOST_DIMENSIONS} columns. If each row of the data is a sequence, pass list(data)."
            )
        require_observations(data, 2 * self.latent_dim + 4, f"{self.latent_dim} latent states")
        scales = {name: value.reshape(-1) for name, value in summarise(data).items()}
        y = (filled(data) - scales["mean"]) / scales["sd"]
        past = np.nan_to_num(lag_table(y, data, max(2, self.latent_dim))).reshape(len(y), -1)
        # Noise is unrelated to the past, so the past shows which columns carry the state. Pivoting picks
        # as anchors those that carry the most, and the most distinct, parts of it.
        directions, strengths, _ = np.linalg.svd(y.T @ past, full_matrices=False)
        pivots = qr((directions * strengths)[:, : self.latent_dim].T, mode="r", pivoting=True)[1]
        order = np.concatenate([np.sort(pivots[: self.latent_dim]), np.sort(pivots[self.latent_dim :])])
        step = np.sqrt(np.mean(np.diff(y, axis=0) ** 2, 0)) * scales["sd"]
        return scales | {"order": order, "step": step}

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
        states, _, anchors = self._sizes
        names: list[Any] = list(range(states))
        if not self.given("observation"):
            anchored = [data.columns[column] for column in self.scales["order"][:anchors]]
            names = [anchored[k % anchors] + f" lag {k // anchors}" * (k >= anchors) for k in range(states)]
        return dict.fromkeys(("latent", "other_latent", "state"), names) | dict.fromkeys(
            ("column", "other_column"), data.columns
        )

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        states, columns, anchors = self._sizes
        order, unit, state_unit = self.scales["order"], self.scales["sd"], self._state_unit
        y = (filled(data) - self.scales["mean"]) / unit
        signal = uniform_filter1d(y[:, order[:anchors]], rng.choice([1, 1, 2, 4]), axis=0)
        past = lag_table(signal, data, -(-states // anchors)).reshape(len(y), -1)[:, :states]
        dynamics, _ = regress(signal, past)
        loadings, _ = regress(y[:, order[anchors:]], signal)
        share = rng.uniform(0.3, 0.9)

        def near(values: np.ndarray) -> np.ndarray:
            return values + rng.normal(0, 0.1, values.shape)

        others = unit[order[anchors:]]
        return {
            "_dynamics": 0.9 * near(dynamics.T) * state_unit[:anchors, None] / state_unit,
            "_drift": near(np.zeros(anchors)) * state_unit[:anchors],
            "_state_sd": share * self.scales["step"][order[:anchors]],
            "_state_correlation": np.eye(anchors),
            "_loadings": near(np.pad(loadings.T, ((0, 0), (0, states - anchors)))) * others[:, None] / state_unit,
            "_shifts": near(np.zeros(columns - anchors)) * others,
            "_observation_sd": np.sqrt((1 - share**2) / 2) * self.scales["step"],
        }

    def as_sites(self, values: Values) -> Values:
        _, _, anchors = self._sizes
        others = self.scales["order"][anchors:]
        readings: dict[str, dict[str, Callable[[np.ndarray], np.ndarray]]] = {
            "transition": {"_dynamics": lambda a: a[:anchors]},
            "transition_offset": {"_drift": lambda b: b[:anchors]},
            "transition_cov": {
                "_state_sd": lambda q: np.sqrt(np.diag(q))[:anchors],
                "_state_correlation": lambda q: _correlation_root(q[:anchors, :anchors]),
            },
            "observation": {"_loadings": lambda c: c[others]},
            "observation_offset": {"_shifts": lambda d: (d - self.scales["mean"])[others]},
            "observation_cov": {"_observation_sd": lambda r: np.sqrt(np.diag(r))},
        }
        return values | {
            site: read(values[name]) for name in readings.keys() & values for site, read in readings[name].items()
        }

    def maximise(self, expectations: Any, values: Values, data: Sequences) -> Values:
        if self.formulas or self.priors:
            return {}
        _, _, anchors = self._sizes
        updates = lds_em.maximise(expectations, values, data, self.fixed, anchors, self.scales["order"][anchors:])
        return self.as_sites(updates)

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


def _correlation_root(cov: np.ndarray) -> np.ndarray:
    return cholesky(cov) / np.sqrt(np.diag(cov))[:, None]
