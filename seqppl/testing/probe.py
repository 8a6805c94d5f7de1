"""A model held at one plausible value of its parameters, ready to be questioned.

It asks through the compiled programs of `fit` and its queries, so a check and a fit share their compilation.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from seqppl.data import Sequences
from seqppl.density.observed import ObservedData
from seqppl.density.preparation import ModelInfo
from seqppl.density.program import is_user_function, sequence_sites
from seqppl.density.target import LIKELIHOOD, Target, constrain, evaluate
from seqppl.results import checks
from seqppl.results.asking import Question
from seqppl.results.replay import Replay
from seqppl.runtime.compiling import compiled
from seqppl.zoo.base import Model

# The chance that a random check rejects a model that is right.
FALSE_ALARM = 1e-6
_SIMULATIONS = 400
_PARTICLE_SIMULATIONS = 120


class Disagreement(Exception):
    """A check failed. The message says what disagrees, and the likely cause."""


class NotApplicable(Exception):
    """A check cannot be made. The message says why."""


class _Lenient(Replay):
    def require_possible(self, obs: ObservedData) -> None:
        """The checks judge impossible data themselves."""


@compiled
def _site_density(target: Target, z: Any, y: Any) -> Any:
    def density(z: Any) -> Any:
        site = sequence_sites(target.trace(z))[0]
        return site["fn"].log_prob(y.reshape(site["value"].shape)).sum()

    return jax.value_and_grad(density)(z) if target.exact else (density(z), 0 * z)


class Probe:
    """The model at one point.

    Attributes:
        z: the point, in unconstrained coordinates.
        unit: the size of a large step in each of them.
        names: the parameter to which each belongs.
    """

    def __init__(
        self, model: Model, data: Sequences, target: Target, info: ModelInfo, z: np.ndarray, unit: np.ndarray, seed: int
    ) -> None:
        self.model, self.data, self.target, self.info, self.z, self.unit = model, data, target, info, z, unit
        self.rng = np.random.default_rng([seed, 1])
        self.names = target.per_coordinate([latent.name.lstrip("_") for latent in target.latent_sites])

    def seed(self) -> int:
        return int(self.rng.integers(2**31))

    def some_coordinates(self, each: int) -> np.ndarray:
        """At most so many of every parameter's."""
        parts = self.target.split(np.arange(self.target.size)).values()
        return np.concatenate([self.rng.permutation(part.ravel())[:each] for part in parts])

    @cached_property
    def replay(self) -> Replay:
        if len(self.info.observed) != 1:
            raise NotApplicable("it needs exactly one observed site from seqppl.distributions")
        # Two copies of the point, since a single draw would be compiled apart from a fit's many.
        draws = {name: value[None] for name, value in constrain(self.target, np.stack([self.z] * 2)).items()}
        return _Lenient(self.model, self.target.program, self.info, self.data, draws)

    @cached_property
    def obs(self) -> ObservedData:
        return self.replay.observe()

    def answer(self, question: Question, obs: ObservedData | None = None) -> Any:
        return jax.tree.map(lambda stack: stack[0], self.replay.collect(question, obs or self.obs))

    def require_exact(self) -> None:
        if not self.info.exact:
            raise NotApplicable("a particle filter only estimates the likelihood")

    def require_unlabelled(self) -> None:
        if self.replay.law.known is not None:
            raise NotApplicable("the density counts the known states, which simulations and scores take as given")

    def density(self, z: np.ndarray, y: np.ndarray, noise: np.ndarray | None = None) -> tuple[float, np.ndarray]:
        """The sequence site's log-density of `y`, and its gradient in z. `noise` is a particle filter's raw key."""
        program = self.target.program if noise is None else replace(self.target.program, noise=noise)
        if is_user_function(self.model):
            # A user's function may scale itself to its argument, so that must stay the real data.
            value, gradient = _site_density(replace(self.target, program=program), z, y)
            return float(value), np.asarray(gradient)
        found = evaluate(replace(self.target, program=replace(program, y=y)), z, LIKELIHOOD)
        return found.log_likelihood, found.gradient

    @cached_property
    def simulations(self) -> np.ndarray:
        """Data sets drawn at z, each with the gaps of the real one."""
        self.require_unlabelled()
        if self.replay.law.exact:
            raise NotApplicable("the density counts the times of exact entries, which simulations take as given")
        if self.replay.site.feeds_back:
            raise NotApplicable("the model builds its distribution, or what it observes, from the data")
        real, count = self.obs.data.values, _SIMULATIONS if self.info.exact else _PARTICLE_SIMULATIONS
        drawn = checks.replicate(self.replay, self.obs, count, self.seed()).reshape(count, *real.shape)
        if np.median(np.abs(np.nan_to_num(drawn)).reshape(count, -1).max(1)) > 1e6 * np.nanmax(np.abs(real)):
            raise NotApplicable("simulations explode at the values tried; pass init= with stable ones")
        if np.isnan(drawn[:, ~np.isnan(real)]).any():
            raise Disagreement("Simulated data holds NaN. Check that every state gives valid parameters to sample.")
        return np.where(np.isnan(real), np.nan, drawn)
