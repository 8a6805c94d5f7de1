"""The hidden semi-Markov model."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from seqppl.distributions import Columns, HiddenSemiMarkov, stationary
from seqppl.zoo.estimation.semi_markov import SemiMarkovEstimation
from seqppl.zoo.formulas.effects import join
from seqppl.zoo.priors.supports import SparseDirichlet, flat_probabilities


@dataclass(eq=False, repr=False)
class SemiMarkov(SemiMarkovEstimation):
    """The hidden semi-Markov model, also called the explicit-duration HMM: one whose stays need not be geometric.

        z[0] ~ Categorical(initial)
        z[t] ~ z[t-1] while its stay lasts, and then Categorical(transition[z[t-1]])
        a stay in state k ~ 1 + NegativeBinomial(stay_mean[k], stay_size[k])
        y[t] ~ emission[z[t]]

    A `stay_size` of 1 gives `HMM`'s geometric stays, a larger one more regular stays, and a smaller one a longer
    tail. The last stay of a sequence is censored.

    With n the length of the longest sequence, `stay_mean` is log-normal(log(sqrt(n) / 2), 1.5), and `stay_size`
    log-normal(0, 1.5). Each row of `transition` has a flat Dirichlet prior on the other states.

    Args:
        states: the number of hidden states, at least 2.
        emission: as in `HMM`, whose priors, formulas, `covariance`, `components`, `trials` and `resolution` apply too.
        duration: "negative_binomial" or "poisson".
        initial: "stationary" if the process began long before the data. With "free" a stay begins at the first row,
            in a state whose probabilities are estimated, or given by `fixed=`; with "first" it is in state 0.
        moves: "all", "banded", or a matrix that is true where a stay may lead.

    Example:
        >>> import seqppl
        >>> from seqppl import zoo
        >>> fit = seqppl.fit(zoo.SemiMarkov(2), seqppl.datasets.load("gnp"), method="map", starts=2, progress=False)
        >>> fit.params["stay_mean"].shape, fit.viterbi().shape
        ((2,), (135,))
    """

    emission: str | Mapping[str, str] = "gaussian"
    duration: str = "negative_binomial"
    initial: str | None = "stationary"
    _: KW_ONLY
    covariance: str | None = None
    components: int | None = None
    trials: int | str | None = None
    resolution: float | Mapping[str, float] | None = None

    def generate(self, y: Any) -> Any:
        each = jnp.ones(self.states)
        stay_mean = self.parameter("stay_mean", dist.LogNormal(jnp.log(self.scales["stay"]) * each, 1.5))
        stay_size = None if self.duration == "poisson" else self.parameter("stay_size", dist.LogNormal(0, 1.5 * each))
        transition = self.parameter("transition", SparseDirichlet(jnp.outer(each, each), self.allowed))

        equilibrium = self.start_rule == "stationary" and not self.given("initial") and "initial" not in self.formulas
        if equilibrium:
            time_spent = stationary(transition) * (1 + stay_mean)
            initial = numpyro.deterministic("initial", time_spent / time_spent.sum())
        else:
            initial = self.initial_distribution(transition, flat_probabilities(self.states))

        laws = [family.emission(join) for family in self.emission_families]
        emission = laws[0] if len(laws) == 1 else join(lambda *columns: Columns(list(columns)), *laws)
        law = HiddenSemiMarkov(
            initial, transition, emission, stay_mean, stay_size, length=len(y), equilibrium=equilibrium
        )
        return numpyro.sample("y", law, obs=y)

    def equations(self) -> list[str]:
        poisson = self.duration == "poisson"
        count = "Poisson(stay_mean[z[t]])" if poisson else "NegativeBinomial(stay_mean[z[t]], stay_size[z[t]])"
        return [
            "z[0] ~ Categorical(initial)",
            "z[t] ~ z[t-1] if steps_left[t-1] > 0, else Categorical(transition[z[t-1]])",
            f"steps_left[t] ~ steps_left[t-1] - 1 if steps_left[t-1] > 0, else {count}",
            "y[t] ~ emission[z[t]]",
        ]
