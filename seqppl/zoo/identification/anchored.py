"""The basis of a linear dynamical system of which nothing is known: each state is an anchor column, or a lag of one."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy.ndimage import uniform_filter1d

from seqppl.data import Sequences
from seqppl.zoo.base import Model, Values
from seqppl.zoo.estimation import lds_em
from seqppl.zoo.estimation.tables import filled, lag_table, regress
from seqppl.zoo.formulas.effects import mean_offset
from seqppl.zoo.identification.basis import Basis, Readings, noise_prior, root_of_correlation


class AnchoredBasis(Basis):
    def __init__(self, model: Model, states: int) -> None:
        super().__init__(model, states)
        # The columns in `order` are the anchors, and then the others.
        self.order, self.anchors = self.scales["order"], min(states, len(self.scales["sd"]))
        self.others, self.anchor_of = self.order[self.anchors :], self.order[np.arange(states) % self.anchors]
        self.spread, self.step = self.scales["sd"][self.anchor_of], self.scales["step"][self.anchor_of]
        self.driven = np.arange(states) < self.anchors
        self.typical = {"initial_mean": np.zeros(states), "observation_offset": self.scales["mean"]}

    def names(self, data: Sequences) -> list[Any]:
        lags = enumerate(np.arange(self.states) // self.anchors)
        return [data.columns[self.anchor_of[state]] + f" lag {lag}" * bool(lag) for state, lag in lags]

    def transition(self) -> Any:
        dynamics = self.normal("_dynamics", self.spread[: self.anchors, None] / self.spread)
        return jnp.vstack([dynamics, jnp.eye(self.states - self.anchors, self.states)])

    def transition_offset(self) -> Any:
        drift = self.normal("_drift", self.spread[: self.anchors]) - mean_offset(self.model, "transition_offset")
        return jnp.pad(drift, (0, self.states - self.anchors))

    def transition_cov(self) -> Any:
        root = jnp.diag(self.model.parameter("_state_sd", noise_prior(self.step[: self.anchors])))
        if self.anchors > 1:
            root = root @ self.model.parameter("_state_correlation", dist.LKJCholesky(self.anchors, 2.0))
        return jnp.pad(root @ root.T, (0, self.states - self.anchors))

    def observation(self) -> Any:
        loadings = self.normal("_loadings", 2 * self.scales["sd"][self.others, None] / self.spread)
        return jnp.vstack([jnp.eye(self.anchors, self.states), loadings])[jnp.argsort(self.order)]

    def observation_offset(self) -> Any:
        shifts = self.normal("_shifts", 2 * self.scales["sd"][self.others])
        return self.scales["mean"] + jnp.pad(shifts, (self.anchors, 0))[jnp.argsort(self.order)]

    def initial_mean(self) -> Any:
        return jnp.zeros(self.states)

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        states, anchors, unit, state_unit = self.states, self.anchors, self.scales["sd"], self.spread
        y = (filled(data) - self.scales["mean"]) / unit
        signal = uniform_filter1d(y[:, self.order[:anchors]], rng.choice([1, 1, 2, 4]), axis=0)
        past = lag_table(signal, data, -(-states // anchors)).reshape(len(y), -1)[:, :states]
        dynamics, _ = regress(signal, past)
        loadings, _ = regress(y[:, self.others], signal)
        share = rng.uniform(0.3, 0.9)

        def near(values: np.ndarray) -> np.ndarray:
            return values + rng.normal(0, 0.1, values.shape)

        others = unit[self.others]
        return {
            "_dynamics": 0.9 * near(dynamics.T) * state_unit[:anchors, None] / state_unit,
            "_drift": near(np.zeros(anchors)) * state_unit[:anchors],
            "_state_sd": share * self.step[:anchors],
            "_state_correlation": np.eye(anchors),
            "_loadings": near(np.pad(loadings.T, ((0, 0), (0, states - anchors)))) * others[:, None] / state_unit,
            "_shifts": near(np.zeros(len(others))) * others,
            "_observation_sd": np.sqrt((1 - share**2) / 2) * self.scales["step"],
        }

    def readings(self, values: Values) -> Readings:
        anchors, others = self.anchors, self.others
        return {
            "transition": {"_dynamics": lambda a: a[:anchors]},
            "transition_offset": {"_drift": lambda b: b[:anchors] + mean_offset(self.model, "transition_offset")},
            "transition_cov": {
                "_state_sd": lambda q: np.sqrt(np.diag(q))[:anchors],
                "_state_correlation": lambda q: root_of_correlation(q[:anchors, :anchors]),
            },
            "observation": {"_loadings": lambda c: c[others]},
            "observation_offset": {"_shifts": lambda d: (d - self.scales["mean"])[others]},
        }

    def maximise(self, expectations: Any, values: Values, data: Sequences) -> Values:
        return lds_em.maximise(expectations, values, data, self.model.fixed, self.anchors, self.others)
