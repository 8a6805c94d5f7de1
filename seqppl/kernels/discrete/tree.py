"""The scaled passes for an accelerator: products of matrices in a tree, with time as the last axis and no loop.

Step t is the matrix transition[t] diag(e[t]). Neighbours are multiplied in pairs, and each product is scaled to a
largest entry of 1. Going back down the tree, each node hands its children the messages that enter them. As in
`messages.refills`, what underflows is harmless if no probability of the chain is tiny.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from seqppl.kernels.discrete import few_states
from seqppl.kernels.discrete.chain import Chain
from seqppl.kernels.discrete.scaled import Gradient
from seqppl.kernels.matrices import reciprocal


def _halves(matrices: Array) -> tuple[Array, Array]:
    """The earlier and the later of each pair. An odd one out is followed by the identity."""
    if matrices.shape[-1] % 2:
        matrices = jnp.concatenate([matrices, np.eye(len(matrices), dtype=matrices.dtype)[..., None]], -1)
    pairs = matrices.reshape(*matrices.shape[:2], -1, 2)
    return pairs[..., 0], pairs[..., 1]


def _interleaved(earlier: Array, later: Array) -> Array:
    return jnp.stack([earlier, later], -1).reshape(len(earlier), -1)


def _normalised(messages: Array) -> Array:
    return messages * reciprocal(messages.sum(0))


def passes(chain: Chain, shifted: Array) -> tuple[Array, Gradient]:
    """c[t] and the gradient, for log-emissions whose largest entry in each row is 0."""
    emission, length = jnp.exp(shifted.T), len(shifted)
    transition = jnp.moveaxis(chain.transition, 0, -1) if chain.time_varying else chain.transition[..., None]
    initial = chain.initial.T if chain.initial.ndim == 2 else chain.initial[:, None]
    moves = jnp.where(chain.start_flags(length), initial, transition)

    levels, products = [], moves * emission
    while products.shape[-1] > 1:
        earlier, later = _halves(products)
        levels.append((earlier, later))
        products = (earlier[:, :, None] * later).sum(1)
        products *= reciprocal(lax.stop_gradient(products.max((0, 1))))

    before = after = _normalised(jnp.ones((chain.states, 1), emission.dtype))
    for earlier, later in reversed(levels):
        before, after = before[:, : earlier.shape[-1]], after[:, : earlier.shape[-1]]
        before = _interleaved(before, _normalised((before[:, None] * earlier).sum(0)))
        after = _interleaved(_normalised((later * after).sum(1)), after)

    predicted = (before[:, None, :length] * moves).sum(0)
    totals, weights = (predicted * emission).sum(0), emission * after[:, :length]
    weights *= reciprocal((predicted * weights).sum(0))
    return totals, few_states.gradient_of(chain, predicted, emission * reciprocal(totals), weights)
