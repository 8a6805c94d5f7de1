"""The Markov chain that the discrete kernels run along."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from seqppl.kernels.matrices import scan_varying, vecmat


class Chain(NamedTuple):
    """A chain over S states, each with K possible moves.

    Usually S = K. In a chain of order p, S = K^p: a state is a window of p symbols, numbered in base K,
    and move k drops the window's first symbol and appends k.
    """

    initial: Array  # (S,), or (T, S) where entry t is used if t is a start
    transition: Array  # (S, K), or (T, S, K) where entry t governs the move into t
    starts: Any = None  # (T,), true where a new sequence begins; within `scan`, always the flag at t

    @property
    def states(self) -> int:
        return self.transition.shape[-2]

    @property
    def first_order(self) -> bool:
        return self.states == self.transition.shape[-1]

    @property
    def time_varying(self) -> bool:
        return self.transition.ndim == 3

    def full(self, value: float) -> Array:
        return jnp.full(self.states, value, self.transition.dtype)

    def start_flags(self, length: int) -> Array:
        first = jnp.arange(length) == 0
        return first if self.starts is None else first | self.starts

    def by_destination(self, moves: Array) -> Array:
        """(S, K) values of moves, rearranged so that column s holds the K moves that lead to s."""
        return moves.reshape(-1, self.states)

    def at_destination(self, values: Array) -> Array:
        """Values of states, arranged so that entry [s, k] is that of the state to which move k leads."""
        moves = self.transition.shape[-1]
        return jnp.tile(values, moves).reshape(*values.shape[:-1], self.states, moves)

    def move(self, probs: Array) -> Array:
        """The probabilities of the states one step later."""
        if self.first_order:
            return vecmat(probs, self.transition)
        return self.by_destination(probs[:, None] * self.transition).sum(0)

    def transposed(self) -> "Chain":
        return self._replace(transition=self.transition.mT)

    def scan(self, step: Callable[..., Any], carry: Any, inputs: Any, *, reverse: bool = False) -> Any:
        """`lax.scan` of `step(carry, the chain at t, inputs[t])`."""
        varying = {"starts": self.start_flags(len(jax.tree.leaves(inputs)[0]))}
        if self.initial.ndim == 2:
            varying["initial"] = self.initial
        if self.time_varying:
            varying["transition"] = self.transition
        return scan_varying(step, self, varying, carry, inputs, reverse)


@jax.jit
def stationary(transition: Array) -> Array:
    """The distribution p with p A = p, for one matrix or a stack; NaN unless it is unique.

    Neither method subtracts, so a chain that almost never leaves its states loses no digits, and a transient
    state gets exactly zero.
    """
    method = _sum_trees if transition.shape[-1] in (2, 3) else _reduce_states
    return jnp.vectorize(method, signature="(k,k)->(k)")(transition.astype(jnp.result_type(float, transition)))


def _sum_trees(transition: Array) -> Array:
    """The Markov chain tree theorem, which for two or three states compiles far sooner than a loop does."""
    size = len(transition)
    # Moves are taken relative to the likeliest, so that their products do not underflow.
    moves = transition / lax.stop_gradient(jnp.where(np.eye(size, dtype=bool), 0, transition).max())
    if size == 2:
        weights = [moves[1, 0], moves[0, 1]]
    else:
        orders = (0, 1, 2), (1, 2, 0), (2, 0, 1)
        weights = [moves[j, i] * (moves[k, i] + moves[k, j]) + moves[j, k] * moves[k, i] for i, j, k in orders]
    total = sum(weights)
    # Likewise, since the derivative of a quotient squares its divisor.
    scale = lax.stop_gradient(total)
    return jnp.stack(weights) / scale / (total / scale)


def _reduce_states(transition: Array) -> Array:
    """The state reduction of Grassmann, Taksar and Heyman."""
    size = len(transition)
    states = jnp.arange(size)

    def remove(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        moves, remaining = carry
        moves = jnp.where(remaining[:, None] & remaining & (states[:, None] != states), moves, 0)
        # The state most easily left goes first, so an absorbing one is kept to the end.
        leaving = moves.sum(1)
        state = jnp.argmax(leaving)
        inflow = moves[:, state] / leaving[state]
        return (moves + inflow[:, None] * moves[state], remaining & (states != state)), (state, inflow)

    def restore(weights: Array, removed: tuple[Array, Array]) -> tuple[Array, None]:
        state, inflow = removed
        return jnp.where(states == state, (weights * inflow).sum(), weights), None

    (_, last), removed = lax.scan(remove, (transition, states >= 0), length=size - 1)
    weights, _ = lax.scan(restore, last.astype(transition.dtype), removed, reverse=True)
    return weights / weights.sum()
