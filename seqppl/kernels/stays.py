"""The law of a stay in a semi-Markov model, 1 plus a Poisson or negative binomial count, as tables over its length."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from seqppl.kernels.autodiff import safe_log

# Tail sums run over so many times the table's length. What lies beyond is then negligible, or else large enough to
# be found by subtraction.
_SPAN = 4


class Counts(NamedTuple):
    """For each state, the mean of the count and its negative binomial size; None makes it Poisson."""

    mean: Array
    size: Array | None


class Stays(NamedTuple):
    """Logarithms, with the states on the first axis. Column d is for a stay of d + 1 steps."""

    ends: Array  # P(D = d + 1)
    lasts: Array  # P(D >= d + 1)
    # The same for what is left of the stay that is under way when a sequence starts.
    first_ends: Array
    first_lasts: Array
    # (K,): past the last column, `lasts` and `first_lasts` fall by at least this in a step.
    decay: Array


def tabulate(counts: Counts, cap: int, *, equilibrium: bool) -> Stays:
    """In `equilibrium` the first stay began long ago, and has u steps left with probability P(D >= u) / E[D]."""
    mean, size = counts
    count = jnp.arange(_SPAN * cap, dtype=mean.dtype)[:, None]
    if size is None:
        at_zero, ratios, limit = -mean, mean / (count + 1), 0 * mean
    else:
        limit = mean / (mean + size)
        at_zero, ratios = -size * jnp.log1p(mean / size), limit * (count + size) / (count + 1)
    log_pmf = lax.scan(lambda log_p, ratio: (log_p + ratio, log_p), at_zero, safe_log(ratios))[1]

    # The ratio of successive probabilities moves steadily towards its limit, so the larger bounds all later ones.
    steepest = jnp.maximum(ratios, limit)
    pmf = jnp.exp(log_pmf)
    matters = pmf[-1] >= 1000 * jnp.finfo(pmf.dtype).eps * (1 - steepest[-1])
    beyond = 1 - pmf.sum(0)
    excess = 1 + mean - ((count + 1) * pmf).sum(0) - len(count) * beyond
    rests = tuple(safe_log(jnp.where(matters & (rest > 0), rest, 0)) for rest in (beyond, excess))

    def add(sums: tuple[Array, ...], log_p: Array) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        once = jnp.logaddexp(sums[0], log_p)
        return ((once, jnp.logaddexp(sums[1], once)),) * 2

    lasts, twice = (table[:cap].T for table in lax.scan(add, rests, log_pmf, reverse=True)[1])
    ends, length = log_pmf[:cap].T, jnp.log1p(mean)[:, None]
    first = (lasts - length, twice - length) if equilibrium else (ends, lasts)
    return Stays(ends, lasts, *first, safe_log(jnp.minimum(steepest[cap - 1], 1)))
