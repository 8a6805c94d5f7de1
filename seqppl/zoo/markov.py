"""The Markov chain over symbols."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpyro

from seqppl.distributions import MarkovChain
from seqppl.zoo.base import Dims
from seqppl.zoo.estimation.markov import MarkovEstimation
from seqppl.zoo.formulas.effects import lift
from seqppl.zoo.priors.supports import flat_probabilities


@dataclass(eq=False, repr=False)
class Markov(MarkovEstimation):
    """The observed, discrete-time Markov chain. Of order p, it is the n-gram model with n = p + 1.

        the first `order` symbols ~ Categorical(initial)
        y[t] ~ Categorical(transition[the last `order` symbols])

    `method="mle"` counts the transitions. Under Dirichlet priors the posterior is Dirichlet too, and is drawn exactly.
    Where symbols are missing, the forward algorithm sums over them.

    Args:
        order: how many past symbols matter.
        states: the alphabet, if it should be other than the sorted symbols of the data.

    Example:
        >>> import seqppl
        >>> from seqppl import zoo
        >>> fit = seqppl.fit(zoo.Markov(), list("aabaabbaa"), method="mle", progress=False)
        >>> fit.params["transition"].round(2).tolist()
        [[0.6, 0.4], [0.67, 0.33]]
    """

    order: int = 1
    states: Sequence[Any] | None = None

    def generate(self, y: Any) -> Any:
        symbols = len(self.scales["frequency"])
        histories = symbols**self.order
        # Each row is Dirichlet(1, ..., 1).
        transition = self.parameter("transition", flat_probabilities(histories, symbols))
        if self.order:
            initial = self.parameter("initial", flat_probabilities(histories))
        else:
            # Independent symbols are a first-order chain whose rows are all the same.
            initial = lift(lambda row: row[0], transition)
            transition = lift(lambda row: row.repeat(symbols, 0), transition)
        return numpyro.sample("y", MarkovChain(initial, transition, length=len(y), order=max(self.order, 1)), obs=y)

    def equations(self) -> list[str]:
        history = ", ".join(f"y[t-{lag}]" for lag in range(self.order, 0, -1))
        opening = ", ".join(f"y[{t}]" for t in range(self.order))
        if not self.order:
            return ["y[t] ~ Categorical(transition)"]
        return [f"{opening} ~ Categorical(initial)", f"y[t] ~ Categorical(transition[{history}])"]

    def parameter_dims(self) -> Dims:
        return {"transition": ("history", "symbol"), "initial": ("history",)}
