"""The linear-chain conditional random field."""

from typing import Any

from seqppl.distributions.linear_chain import LinearChain
from seqppl.zoo.base import Values
from seqppl.zoo.tagger import LogLinear


class CRF(LogLinear):
    """p(y | x) is proportional to exp(sum of x[t] @ weights[:, y[t]] + sum of pairwise[y[t-1], y[t]]).

    It is normalised once, over whole paths. The arguments are `tags`, `prior_sd` and `priors`: see `LogLinear`.
    """

    @staticmethod
    def chain(unary: Any, others: Values, starts: Any) -> LinearChain:
        return LinearChain(unary, others["pairwise"], starts=starts)
