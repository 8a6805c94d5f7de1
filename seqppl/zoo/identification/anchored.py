"""The basis of a linear dynamical system of which nothing is known: each state is an anchor column, or a lag of one."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy.ndimage import uniform_filter1d

from seqppl.data import Sequences
from seqppl.zoo.base import Values
from seqppl.zoo.estimation import lds_em
from seqppl.zoo.identification.basis import Basis, Builders, Readings, correlation_root, noise_prior
from seqppl.zoo.priors.scaling import filled, lag_table, regress


class AnchoredBasis(Basis):
    @property
    def _sizes(self) -> tuple[int, int, int]:
        """The numbers of states, of columns, and of anchors."""
        columns = len(self.scales["sd"])
        return self.states, columns, min(self.states, columns)

    @property
    def _anchor_of(self) -> Any:
        return self.scales["order"][np.arange(self.states) % self._sizes[2]]

    @property
    def spread(self) -> Any:
        return self.scales["sd"][self._anchor_of]

    @property
    def step(self) -> Any:
        return self.scales["step"][self._anchor_of]

    @property
    def driven(self) -> np.ndarray:
        return np.arange(self.states) < self._sizes[2]

    @property
    def typical(self) -> dict[str, Any]:
        return {"initial_mean": np.zeros(self.states), "observation_offset": self.scales["mean"]}

    def names(self, data: Sequences) -> list[Any]:
        lags = np.arange(self.states) // self._sizes[2]
        return [
            data.columns[column] + f" lag {lag}" * bool(lag) for column, lag in zip(self._anchor_of, lags, strict=True)
        ]

    def builders(self, known: dict[str, Any]) -> Builders:
        states, columns, anchors = self._sizes
        order, centre, unit, state_unit = self.scales["order"], self.scales["mean"], self.scales["sd"], self.spread
        others, step = order[anchors:], self.scales["step"]
        in_column_order = jnp.argsort(order)

        def transition() -> Any:
            ratio = state_unit[:anchors, None] / state_unit
            return jnp.vstack(
                [self.model.sample("_dynamics", dist.Normal(0, ratio)), jnp.eye(states - anchors, states)]
            )

        def transition_offset() -> Any:
            return jnp.pad(self.model.sample("_drift", dist.Normal(0, state_unit[:anchors])), (0, states - anchors))

        def transition_cov() -> Any:
            root = jnp.diag(self.model.sample("_state_sd", noise_prior(step[order[:anchors]])))
            if anchors > 1:
                root = root @ self.model.sample("_state_correlation", dist.LKJCholesky(anchors, 2.0))
            return jnp.pad(root @ root.T, (0, states - anchors))

        def observation() -> Any:
            rows = [jnp.eye(anchors, states)]
            if columns > anchors:
                rows.append(self.model.sample("_loadings", dist.Normal(0, 2 * unit[others, None] / state_unit)))
            return jnp.vstack(rows)[in_column_order]

        def observation_offset() -> Any:
            shifts = (
                self.model.sample("_shifts", dist.Normal(0, 2 * unit[others])) if columns > anchors else jnp.zeros(0)
            )
            return centre + jnp.pad(shifts, (anchors, 0))[in_column_order]

        return {
            "initial_mean": lambda: jnp.zeros(states),
            "transition": transition,
            "transition_offset": transition_offset,
            "transition_cov": transition_cov,
            "observation": observation,
            "observation_offset": observation_offset,
        }

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        states, columns, anchors = self._sizes
        order, unit, state_unit = self.scales["order"], self.scales["sd"], self.spread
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

    def readings(self, values: Values) -> Readings:
        _, _, anchors = self._sizes
        others = self.scales["order"][anchors:]
        return {
            "transition": {"_dynamics": lambda a: a[:anchors]},
            "transition_offset": {"_drift": lambda b: b[:anchors]},
            "transition_cov": {
                "_state_sd": lambda q: np.sqrt(np.diag(q))[:anchors],
                "_state_correlation": lambda q: correlation_root(q[:anchors, :anchors]),
            },
            "observation": {"_loadings": lambda c: c[others]},
            "observation_offset": {"_shifts": lambda d: (d - self.scales["mean"])[others]},
        }

    def maximise(self, expectations: Any, values: Values, data: Sequences) -> Values:
        _, _, anchors = self._sizes
        return lds_em.maximise(expectations, values, data, self.model.fixed, anchors, self.scales["order"][anchors:])
