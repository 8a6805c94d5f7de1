"""The hidden Markov model."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import numpyro

from seqppl.distributions import Columns, HiddenMarkov, LabelledHiddenMarkov
from seqppl.zoo.estimation.hmm import HMMEstimation
from seqppl.zoo.formulas.effects import join
from seqppl.zoo.priors.supports import SparseDirichlet, flat_probabilities


@dataclass(eq=False, repr=False)
class HMM(HMMEstimation):
    """The hidden Markov model, also called a Markov mixture, a dependent mixture or a regime-switching model.

        z[0] ~ Categorical(initial)
        z[t] ~ Categorical(transition[z[t-1]])
        y[t] ~ emission[z[t]]

    With formulas on the emission's parameters it is a GLM-HMM, or switching regression; with `transition=` it is a
    non-homogeneous, or input-output, HMM. The forward algorithm sums the states out, forward-backward smooths them and
    Viterbi decodes them. `method="em"` is Baum-Welch.

    Each row of `transition` has a flat Dirichlet prior. With m and s the data's mean and standard deviation, an
    emission's location is N(m, 2.5 s), its spread is half-normal(2.5 s), and a positive mean, such as a Poisson `rate`,
    is exponential with mean m + 2 s. Each family in `zoo.emissions` states its own in `priors`.

    Args:
        emission: the name of a family, or a dict that gives one for each column. With a dict, parameters
            are named after their column, as in "step_mean".
        covariance: "full" (the default), "diagonal" or "spherical", for "gaussian" or "student_t" on several columns.
        components: the number of Gaussians in each state of a "gaussian_mixture"; 2 by default.
        trials: for "binomial", a number or the name of a column.
        resolution: the step to which real values were rounded, or a dict of steps by column; 0 if they are exact.
            By default it is found from the data, and used where a state may be about as narrow.
        known: the name of a column that holds the state where it is known, and is missing elsewhere.

    `RegimeModel` describes the arguments that shape the chain.

    Example:
        >>> import seqppl
        >>> from seqppl import zoo
        >>> data = seqppl.datasets.load("gnp")
        >>> fit = seqppl.fit(zoo.HMM(2), data, method="map", starts=2, progress=False)
        >>> fit.params["transition"].shape, fit.viterbi().shape
        ((2, 2), (135,))
    """

    emission: str | Mapping[str, str] = "gaussian"
    initial: str | None = None
    _: KW_ONLY
    covariance: str | None = None
    components: int | None = None
    trials: int | str | None = None
    resolution: float | Mapping[str, float] | None = None
    known: str | None = None

    def generate(self, y: Any) -> Any:
        prior_counts = 1 + self.stickiness * np.eye(self.states)
        transition = self.parameter("transition", SparseDirichlet(prior_counts, self.allowed))
        initial = self.initial_distribution(transition, flat_probabilities(self.states))

        # A family draws its parameters from its `priors`, one for each state, and passes them to its `law`.
        # For "poisson" those are Exponential(1 / (m + 2 s)) and Poisson(rate), in emissions/counts.py.
        laws = [family.emission(join) for family in self.emission_families]
        emission = laws[0] if len(laws) == 1 else join(lambda *columns: Columns(list(columns)), *laws)

        if self.known is not None:
            law = LabelledHiddenMarkov(initial, transition, emission, self.call_inputs["known"], length=len(y))
            return numpyro.sample("y", law, obs=y)
        return numpyro.sample("y", HiddenMarkov(initial, transition, emission, length=len(y)), obs=y)
