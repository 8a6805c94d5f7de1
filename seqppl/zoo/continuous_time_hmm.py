"""The hidden Markov model in continuous time."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
import numpyro

from seqppl.distributions import Columns, TimeVarying
from seqppl.distributions.continuous_time_hidden import ContinuousTimeHiddenMarkov, LabelledContinuousTimeHiddenMarkov
from seqppl.kernels.discrete import stationary
from seqppl.zoo.estimation.continuous_time_hmm import ContinuousTimeHMMEstimation
from seqppl.zoo.formulas.effects import join
from seqppl.zoo.priors.supports import SparseDirichlet


@dataclass(eq=False, repr=False)
class ContinuousTimeHMM(ContinuousTimeHMMEstimation):
    """The hidden Markov model in continuous time, for visits at irregular times.

        z[0] ~ Categorical(initial)
        z[t] ~ Categorical(expm(gap[t] generator(rates))[z[t-1]])
        y[t] ~ emission[z[t]]

    The chain is that of `ContinuousTimeMarkov`, and the emissions are those of `HMM`. A categorical emission whose
    symbols are the states' labels is misclassification: `probs[r, s]` is the probability of reading s in state r, and
    its Dirichlet prior has a mean of 0.8 for the right reading.

    An `exact` state is never misread. With other emissions, mark its entries in the column `known`. It emits nothing,
    so the values that are forecast are those of a subject who has not entered it.

    Args:
        states: the number of hidden states.
        initial: as for `HMM`. No sequence starts in an exact state.
        misread: for misclassification, the pairs (true state, reading) that can occur. By default all can.
        names: the states' labels, in order. By default they are the sorted ones of `moves`, or the symbols of a
            categorical emission if they are as many, or 0, 1, ...

    `MultistateModel` describes `moves`, `exact` and `rates`, `ContinuousTimeModel` describes `time_unit`, and `HMM`
    the other arguments.

    Example:
        >>> import numpy as np
        >>> import seqppl
        >>> from seqppl import zoo
        >>> some = seqppl.datasets.load("nile").iloc[np.arange(100) % 7 > 2]
        >>> fit = seqppl.fit(zoo.ContinuousTimeHMM(2), some, method="map", starts=2, progress=False)
        >>> fit.states_at([1895.5, 1950.5]).idxmax(axis=1).tolist()
        [1, 0]
    """

    emission: str | Mapping[str, str] = "gaussian"
    initial: str | None = None
    _: KW_ONLY
    misread: Sequence[tuple[Any, Any]] | None = None
    names: Sequence[Any] | None = None
    covariance: str | None = None
    components: int | None = None
    trials: int | str | None = None
    resolution: float | Mapping[str, float] | None = None
    known: str | None = None
    # These shape a chain in discrete time, and so are no arguments here.
    transition: ClassVar[None] = None  # type: ignore[misc]
    stickiness: ClassVar[float] = 0.0  # type: ignore[misc]

    def generate(self, y: Any) -> Any:
        rates = self.sample_rates()
        initial = self._initial(rates)
        laws = [family.emission(join) for family in self.emission_families]
        emission = laws[0] if len(laws) == 1 else join(lambda *columns: Columns(list(columns)), *laws)

        arguments = initial, rates, emission, self.call_inputs["times"]
        options: dict[str, Any] = {"exact": np.flatnonzero(self.is_exact), "silent": self.silent}
        if self.known is not None:
            law = LabelledContinuousTimeHiddenMarkov(*arguments, self.call_inputs["known"], **options)
            return numpyro.sample("y", law, obs=y)
        return numpyro.sample("y", ContinuousTimeHiddenMarkov(*arguments, **options), obs=y)

    def _initial(self, rates: Any) -> Any:
        if self.start_rule != "stationary" or self.given("initial") or "initial" in self.formulas:
            # A user may give a prior or a value to an exact state too.
            return self.initial_distribution(None, SparseDirichlet(1.0, ~self.is_exact | self.given("initial")))
        initial = numpyro.deterministic("initial", stationary(self.at_baseline["rates"]))
        if isinstance(rates, TimeVarying):
            rows = self.call_inputs
            return TimeVarying(stationary(rates.value[rows["first_rows"]])[rows["sequence"]])
        return initial
