"""The basis of a linear dynamical system whose transition or observation matrix the user has given.

The states carry the data's level themselves. The equations are written about the state at the data's mean, so that a
free entry of either matrix means the same at any origin. `structure` finds what is free.
"""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from seqppl.data import Sequences
from seqppl.zoo.base import Model, Values
from seqppl.zoo.estimation import lds_em
from seqppl.zoo.estimation.tables import filled, lag_table, regress
from seqppl.zoo.formulas.effects import mean_offset
from seqppl.zoo.identification.basis import Basis, Readings, noise_prior, root_of_correlation
from seqppl.zoo.identification.structure import rough_states

_FREE_ENTRIES = {"transition": "_dynamics", "observation": "_loadings"}


class GivenBasis(Basis):
    def __init__(self, model: Model, states: int) -> None:
        super().__init__(model, states)
        scales = self.scales
        self.spread, self.step, self.driven = scales["state_spread"], scales["state_step"], np.ones(states, bool)
        centre = self._centre(scales["observation_offset"])
        self.typical = {"initial_mean": centre, "observation_offset": scales["mean"] - scales["observation"] @ centre}

    def names(self, data: Sequences) -> list[Any]:
        return list(range(self.states))

    def _centre(self, offset: Any, part: str = "to_state") -> Any:
        """The state at which the anchor columns, less `offset`, have their means."""
        return self.scales[part] @ (self.scales["mean"] - offset)

    def _given_offset(self, values: dict[str, Any]) -> Any:
        if not self.model.given("observation_offset"):
            return 0.0
        return values.get("observation_offset", self.scales["observation_offset"])

    def _resting_offset(self, values: dict[str, Any]) -> Any:
        """The transition's offset before any drift. It is zero where the dynamics hold any level by themselves."""
        part = "to_decaying_state" if "transition" in self.model.fixed else "to_state"
        centre = self._centre(self._given_offset(values), part)
        return centre - values.get("transition", self.scales["transition"]) @ centre

    def _matching_offset(self, observation: Any) -> Any:
        """The observation's offset before any shift. It is zero for an anchor whose loadings are known."""
        centre, known = self._centre(0.0), self.scales["observation"]
        return (known - observation) @ centre + ~self.scales["anchors"] * (self.scales["mean"] - known @ centre)

    def _units(self, name: str) -> Any:
        return (self.spread if name == "transition" else self.scales["sd"])[:, None] / self.spread

    def _matrix(self, name: str, width: float) -> Any:
        free = tuple(self.scales["free"][name])
        entries = self.normal(_FREE_ENTRIES[name], width * jnp.asarray(self._units(name))[free])
        return jnp.asarray(self.scales[name]).at[free].set(entries)

    def transition(self) -> Any:
        return self._matrix("transition", 1.0)

    @property
    def _mean_offset(self) -> Any:
        return mean_offset(self.model, "transition_offset") / self.spread

    def transition_offset(self) -> Any:
        known, directions = self.model.at_baseline, self.scales["drifts"]
        # Effects are measured from the controls' means. Where no drift is free, controls at zero do not push.
        effect = known.get("transition_offset_effect", jnp.zeros((self.states, 0)))
        shared = known.get("transition_offset_shared_effect", jnp.zeros(0))
        push = effect @ self.scales["control_means"] + shared @ self.scales.get("shared_control_means", jnp.zeros(0))
        push /= self.spread
        drift = self.normal("_drift", jnp.ones(directions.shape[1])) - (push + self._mean_offset) @ directions
        return self._resting_offset(known) + self.spread * (push + directions @ drift)

    def transition_cov(self) -> Any:
        sd, correlation = self.model.parameter("_state_sd", noise_prior(self.step)), jnp.eye(self.states)
        for site, group in self.scales["correlated"].items():
            root = self.model.parameter(site, dist.LKJCholesky(len(group), 2.0))
            correlation = correlation.at[group[:, None], group].set(root @ root.T)
        return correlation * jnp.outer(sd, sd)

    def observation(self) -> Any:
        return self._matrix("observation", 2.0)

    def observation_offset(self) -> Any:
        others = self.scales["others"]
        shifts = self.normal("_shifts", 2 * jnp.asarray(self.scales["sd"])[others])
        return jnp.asarray(self._matching_offset(self.model.at_baseline["observation"])).at[others].add(shifts)

    def initial_mean(self) -> Any:
        return self._centre(self._given_offset(self.model.at_baseline))

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        scales, values = self.scales, {}
        states = rough_states(scales, self.step, data) / self.spread
        y = (filled(data) - scales["mean"]) / scales["sd"]
        regressions = {"transition": (states, lag_table(states, data, 1)[:, 0]), "observation": (y, states)}
        for name, (responses, predictors) in regressions.items():
            free = np.zeros(scales[name].shape, bool)
            free[tuple(scales["free"][name])] = True
            matrix = scales[name] / self._units(name) + free * rng.normal(0, 0.2, free.shape)
            if name == "transition":
                matrix += np.diag(np.diag(free) * rng.uniform(0.3, 0.9, self.states))
            for row, own, response in zip(matrix, free, responses.T, strict=True):
                correction = regress(response - predictors @ row, predictors[:, own])[0]
                row[own] += rng.uniform(0.8, 1) * correction + rng.normal(0, 0.02, own.sum())
            matrix *= self._units(name)
            values[_FREE_ENTRIES[name]] = matrix[free]
            values |= {name: matrix} if name in self.model.partly_fixed else {}

        # Each difference takes out more of a smooth signal, and leaves the noise.
        rough = np.min([np.diff(y, order, axis=0).std(0) for order in (1, 2, 3)], 0) * scales["sd"]
        share = np.maximum(rough / scales["step"], 1e-6)
        noise = share.min() * self.step * rng.lognormal(-1.5, 1, self.states)
        for name, spread in {"transition_offset": noise, "observation_offset": share * scales["step"]}.items():
            if terms := scales["effects"].get(name):
                size = spread[:, None] / terms["spread"]
                values[f"{name}_effect"] = rng.normal(0, size)
        values |= {site: np.eye(len(group)) for site, group in scales["correlated"].items()}
        return values | {
            "_drift": rng.normal(0, 0.3 * (noise / self.spread).max(), scales["drifts"].shape[1]),
            "_shifts": rng.normal(0, 0.3 * (share * scales["step"])[scales["others"]]),
            "_state_sd": noise,
            "_observation_sd": share * scales["step"] * rng.uniform(0.2, 0.8),
        }

    def readings(self, values: Values) -> Readings:
        scales = self.scales

        def entries(name: str, matrix: np.ndarray) -> np.ndarray:
            return matrix[tuple(scales["free"][name])]

        def correlation(group: np.ndarray, cov: np.ndarray) -> np.ndarray:
            return root_of_correlation(cov[np.ix_(group, group)])

        def shifts(offset: np.ndarray) -> np.ndarray:
            return (offset - self._matching_offset(values.get("observation", scales["observation"])))[scales["others"]]

        free: dict[str, Any] = {name: {site: partial(entries, name)} for name, site in _FREE_ENTRIES.items()}
        return free | {
            "transition_offset": {
                "_drift": lambda b: (
                    ((b - self._resting_offset(values)) / self.spread + self._mean_offset) @ scales["drifts"]
                )
            },
            "observation_offset": {"_shifts": shifts},
            "transition_cov": {"_state_sd": lambda q: np.sqrt(np.diag(q))}
            | {site: partial(correlation, group) for site, group in scales["correlated"].items()},
        }

    def maximise(self, expectations: Any, values: Values, data: Sequences) -> Values:
        """The noise only. The other parameters are tied together, and take gradient steps."""
        updates = lds_em.maximise(expectations, values, data, values.keys(), self.states, np.zeros(0, int))
        return {name: updates[name] for name in ("transition_cov", "observation_cov")}
