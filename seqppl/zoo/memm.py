"""The maximum-entropy Markov model."""

from typing import Any

import jax.numpy as jnp

from seqppl.distributions.linear_chain import LinearChain
from seqppl.kernels.autodiff import log_sum_exp
from seqppl.zoo.base import Values
from seqppl.zoo.tagger import LogLinear


class MEMM(LogLinear):
    """The maximum-entropy Markov model.

        y[0] ~ Categorical(softmax(x[0] @ weights))
        y[t] ~ Categorical(softmax(x[t] @ weights + pairwise[y[t-1]]))

    It is normalised at each step, so no token can change the odds of the tags before it: that is label bias.
    Each weight and pairwise score is Normal(0, prior_sd). The arguments are `tags`, `prior_sd` and `priors`:
    see `LogLinear`.

    Example:
        >>> import seqppl
        >>> train = seqppl.tagging.simulate_sentences(20)
        >>> fit = seqppl.fit(seqppl.zoo.MEMM(), train, progress=False)
        >>> fit.predict([["the", "dog"]])
        [['DET', 'NOUN']]
    """

    @staticmethod
    def chain(unary: Any, others: Values, starts: Any) -> LinearChain:
        # The normaliser of a step depends on the tag before it, and so is one more score of that tag.
        normalisers = jnp.where(starts[:, None], 0, log_sum_exp(unary[:, None, :] + others["pairwise"]))
        return LinearChain(unary - jnp.roll(normalisers, -1, 0), others["pairwise"], starts=starts)
