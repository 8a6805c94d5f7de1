"""The linear-chain conditional random field."""

from typing import Any

from seqppl.distributions.linear_chain import LinearChain
from seqppl.zoo.base import Values
from seqppl.zoo.tagger import LogLinear


class CRF(LogLinear):
    """The linear-chain conditional random field.

        p(y | x) ∝ exp(sum of x[t] @ weights[:, y[t]] + sum of pairwise[y[t-1], y[t]])

    It is normalised once, over whole paths, by the forward algorithm. Each weight and pairwise score is
    Normal(0, prior_sd). The arguments are `tags`, `prior_sd` and `priors`: see `LogLinear`.

    Example:
        >>> import seqppl
        >>> train = seqppl.tagging.simulate_sentences(20)
        >>> fit = seqppl.fit(seqppl.zoo.CRF(), train, progress=False)
        >>> fit.predict([["the", "dog"]])
        [['DET', 'NOUN']]
    """

    @staticmethod
    def chain(unary: Any, others: Values, starts: Any) -> LinearChain:
        return LinearChain(unary, others["pairwise"], starts=starts)
