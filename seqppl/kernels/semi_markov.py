"""Exact inference for a hidden semi-Markov model, in time proportional to the length, the states and a cap.

The forward pass holds, for each state, the log weight of the present stay by its age. Ages past the cap share one
column, whose weight decays geometrically and so bounds theirs from above. If at no step that column holds more than a
share e of its state's weight, then no probability is wrong by more than a factor of about 1 + (the sum of those e).
Each query tries `CAPS` in turn until that sum is negligible. The gradient of this pass is the smoother.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from seqppl.kernels import windows
from seqppl.kernels.autodiff import fast_if, finite_or_zero, log_sum_exp, safe_log, with_gradient
from seqppl.kernels.stays import Stays

CAPS = (128, 512, 2048, 8192)
# The gradient keeps about so many of the forward pass's weights at a time, and computes the others again.
_CELLS_KEPT = 2**18
# `path_posterior` tells so many ages apart.
_AGES = 128
# `left_out` raises each log-emission to within this of the best state's, so that no smoothed weight underflows.
_DEEPEST = 600

# `tables(stay, cap)` gives the law of a stay from its parameters.
Tables = Callable[[Any, int], Stays]
Combine = Callable[[Array, int], Array]


class Process(NamedTuple):
    log_initial: Array  # (K,) or (T, K)
    log_moves: Array  # (K, K) or (T, K, K), taken when a stay ends
    stay: Any
    log_emission: Array  # (T, K)
    starts: Array  # (T,), true at the first step too
    tilt: Array | None = None  # (T, K, A), added to the log weight of each age; the last holds for all later ones


class _Forward(NamedTuple):
    """Log weights at each step and state, less the running sum of `shift` within the sequence."""

    entered: Array  # of the paths whose stay begins here, before this step's value
    first: Array  # of the path that has not moved yet
    ended: Array  # of the paths whose stay ends here, or at a sequence's last step has lasted until here
    present: Array | None  # of all the paths in this state, before this step's value
    error: Array  # (T,), the largest share of the last column
    shift: Array  # (T,)


def _in_blocks(step: Callable[..., Any], carry: Any, inputs: Any, cells: int) -> Any:
    length = len(jax.tree.leaves(inputs)[0])
    size = max(_CELLS_KEPT // cells, math.isqrt(length))
    if 4 * size >= length:
        return lax.scan(step, carry, inputs)[1]
    rows = (jnp.arange(-(-length // size) * size) % length).reshape(-1, size)
    block = jax.checkpoint(lambda carry, part: lax.scan(step, carry, part))
    found = lax.scan(block, carry, jax.tree.map(lambda part: part[rows], inputs))[1]
    return jax.tree.map(lambda part: part.reshape(-1, *part.shape[2:])[:length], found)


def _forward(process: Process, stays: Stays, combine: Combine = log_sum_exp, *, filtering: bool = False) -> _Forward:
    (length, states), cap = process.log_emission.shape, stays.ends.shape[1]
    shift = lax.stop_gradient(finite_or_zero(process.log_emission.max(1)))
    position, is_last = windows.steps_since(process.starts), jnp.roll(process.starts, -1)
    past_cap = (position >= cap)[:, None]
    overdue = jnp.where(past_cap, (position - cap + 1)[:, None] * jnp.where(past_cap, stays.decay, 0), 0)
    first_ends, first_lasts = (table.T[position.clip(max=cap - 1)] + overdue for table in stays[2:4])
    inputs = {
        "emission": process.log_emission - shift[:, None],
        "initial": jnp.broadcast_to(process.log_initial, (length, states)),
        "moves": process.log_moves if process.log_moves.ndim == 3 else None,
        "first_ends": jnp.where(is_last[:, None], first_lasts, first_ends),
        "first_lasts": first_lasts,
        "position": position,
        "is_last": is_last,
        "tilt": process.tilt,
    }

    def total(ages: Array, first: Array) -> Array:
        return combine(jnp.concatenate([ages, first[:, None]], 1), 1)

    def step(carry: tuple[Array, Array, Array], now: dict[str, Any]) -> tuple[Any, Any]:
        ages, first, ended = carry
        entered = combine(ended[:, None] + (process.log_moves if now["moves"] is None else now["moves"]), 0)
        oldest = combine(jnp.stack([ages[:, -2], ages[:, -1] + stays.decay]), 0)
        ages = jnp.concatenate([entered[:, None], ages[:, :-2], oldest[:, None]], 1)
        start = now["position"] == 0
        ages, first = jnp.where(start, -jnp.inf, ages), jnp.where(start, now["initial"], first)
        present = total(ages + stays.lasts, first + now["first_lasts"]) if filtering else None
        ages, first = ages + now["emission"][:, None], first + now["emission"]
        if (tilt := now["tilt"]) is not None:
            ages += jnp.pad(tilt, ((0, 0), (0, cap - tilt.shape[1])), "edge")
            first += tilt[:, now["position"].clip(max=tilt.shape[1] - 1)]
        ended = total(ages + jnp.where(now["is_last"], stays.lasts, stays.ends), first + now["first_ends"])
        return (ages, first, ended), (entered, first, ended, present, ages[:, -1])

    empty = jnp.full((states, cap), -jnp.inf, process.log_emission.dtype)
    entered, first, ended, present, oldest = _in_blocks(step, (empty, empty[:, 0], empty[:, 0]), inputs, empty.size)
    bound = jnp.maximum(oldest + stays.lasts[:, -1], jnp.where(past_cap, first + first_lasts, -jnp.inf))
    error = lax.stop_gradient(2 * jnp.exp(bound - finite_or_zero(ended)).max(1))
    entered = jnp.where(process.starts[:, None], -jnp.inf, entered)
    return _Forward(entered, first + inputs["first_ends"], ended, present, error, shift)


def _with_enough_ages(attempt: Callable[[int], tuple[Any, Array]], length: int) -> Any:
    """The first answer of `attempt(cap)` whose bound is negligible. A cap of the whole length leaves nothing out."""
    last = min(max(length, 2), CAPS[-1])

    def from_among(caps: list[int]) -> Any:
        answer, error = attempt(caps[0])
        if len(caps) == 1:
            return answer
        return fast_if(~(error.sum() > tolerance(error.dtype)), lambda: answer, lambda: from_among(caps[1:]))

    return from_among([*(cap for cap in CAPS if 1.5 * cap <= last), last])


def tolerance(dtype: Any) -> float:
    return math.sqrt(jnp.finfo(dtype).eps) / 10


def _total(process: Process, found: _Forward, combine: Combine = log_sum_exp) -> Array:
    return (jnp.where(jnp.roll(process.starts, -1), combine(found.ended, 1), 0) + found.shift).sum()


def _score(tables: Tables, cap: int, process: Process) -> tuple[Array, Array]:
    found = _forward(process, tables(process.stay, cap))
    return _total(process, found), found.error


def error_bound(tables: Tables, process: Process) -> Array:
    """A bound on the log-likelihood's error at the largest cap."""
    return _score(tables, CAPS[-1], process)[1].sum()


def _value_and_gradient(tables: Tables, process: Process) -> tuple[Array, tuple[Process]]:
    def attempt(cap: int) -> tuple[Any, Array]:
        def score(arrays: Process) -> tuple[Array, Array]:
            return _score(tables, cap, arrays._replace(starts=process.starts))

        (value, error), gradient = jax.value_and_grad(score, has_aux=True)(process._replace(starts=None))  # type: ignore[arg-type]
        return (value, (gradient._replace(starts=process.starts),)), error

    return _with_enough_ages(attempt, len(process.starts))


def log_likelihood(tables: Tables, process: Process) -> Array:
    def value(process: Process) -> Array:
        return _with_enough_ages(lambda cap: _score(tables, cap, process), len(process.starts))

    return with_gradient(value, partial(_value_and_gradient, tables))(process)


def expectations(tables: Tables, process: Process) -> tuple[Array, Process]:
    """The log-likelihood, and the expected count of each first state, move, state at each time, and age."""
    value, (counts,) = _value_and_gradient(tables, process)
    return value, counts


def filter(tables: Tables, process: Process) -> tuple[Array, Array, Array]:
    """log p(z[t] | y[:t]), log p(z[t] | y[:t+1]) and log p(y[t] | y[:t])."""

    def attempt(cap: int) -> tuple[Any, Array]:
        found = _forward(process, tables(process.stay, cap), filtering=True)
        return found.present, found.error

    present = _with_enough_ages(attempt, len(process.starts))
    predicted = present - finite_or_zero(log_sum_exp(present))[:, None]
    increments = log_sum_exp(predicted + process.log_emission)
    return predicted, predicted + process.log_emission - finite_or_zero(increments)[:, None], increments


def left_out(tables: Tables, process: Process) -> Array:
    """log p(z[t] | every y but y[t]), which is the smoothed law divided by the emission."""
    shallow = jnp.maximum(process.log_emission, process.log_emission.max(1, keepdims=True) - _DEEPEST)
    value, counts = expectations(tables, process._replace(log_emission=shallow))
    weights = safe_log(counts.log_emission) - shallow
    # Only stays so regular that they outweigh such evidence would make the two differ.
    unchanged = jnp.abs(value - log_likelihood(tables, process)) < 100 * tolerance(value.dtype) * (1 + jnp.abs(value))
    return jnp.where(unchanged, weights - log_sum_exp(weights)[:, None], jnp.nan)


def _trace_back(process: Process, stays: Stays, found: _Forward, choose: Callable[[Array, Array], Array]) -> Array:
    """A path, stay by stay from the end. `choose(number, log_weights)` picks an index."""
    (length, states), cap = process.log_emission.shape, stays.ends.shape[1]
    position, is_last = windows.steps_since(process.starts), jnp.roll(process.starts, -1)
    emission, moves = process.log_emission - found.shift[:, None], process.log_moves

    def earlier_stay(t: Array, following: Array) -> tuple[Array, Array]:
        into = (moves[(t + 1) % length] if moves.ndim == 3 else moves)[:, following]
        state = choose(2 * t, found.ended[t] + jnp.where(is_last[t], 0, into))
        began = (t - jnp.arange(cap)).clip(0)
        law = jnp.where(is_last[t], stays.lasts[state], stays.ends[state])
        weights = found.entered[began, state] + emission[began, state].cumsum() + law
        weights = jnp.where(jnp.arange(cap) < position[t], weights, -jnp.inf)
        age = choose(2 * t + 1, jnp.append(weights, found.first[t, state]))
        return state, jnp.where(age == cap, position[t], age).astype(int)

    def step(carry: tuple[Array, Array], t: Array) -> tuple[tuple[Array, Array], Array]:
        state, age = carry
        state, age = lax.cond(age == 0, lambda: earlier_stay(t, state), lambda: (state, age - 1))
        return (state, age), state

    return lax.scan(step, (jnp.zeros((), int),) * 2, jnp.arange(length), reverse=True)[1].clip(0, states - 1)


def best_path(tables: Tables, process: Process) -> tuple[Array, Array]:
    """The most probable path, and its log joint density with the values."""

    def attempt(cap: int) -> tuple[Any, Array]:
        stays = tables(process.stay, cap)
        found = _forward(process, stays, jnp.max)
        path = _trace_back(process, stays, found, lambda _, weights: weights.argmax())
        return (path, _total(process, found, jnp.max)), found.error

    return _with_enough_ages(attempt, len(process.starts))


def sample_path(key: Array, tables: Tables, process: Process) -> Array:
    uniforms = jax.random.uniform(key, (2 * len(process.starts),), process.log_emission.dtype)

    def choose(number: Array, weights: Array) -> Array:
        below = jnp.exp(weights - finite_or_zero(weights.max())).cumsum()
        return (below > uniforms[number] * below[-1]).argmax()

    def attempt(cap: int) -> tuple[Any, Array]:
        stays = tables(process.stay, cap)
        found = _forward(process, stays)
        return _trace_back(process, stays, found, choose), found.error

    return _with_enough_ages(attempt, len(process.starts))


def path_posterior(tables: Tables, process: Process) -> tuple[Array, Array]:
    """The probability of each state and age, (T, K, A), and of each move that ends a stay, (T, K, K)."""
    length, states = process.log_emission.shape
    tilt = jnp.zeros((length, states, min(max(length, 2), _AGES)), process.log_emission.dtype)
    moves = jnp.broadcast_to(process.log_moves, (length, states, states))
    counts = expectations(tables, process._replace(log_moves=moves, tilt=tilt))[1]
    return jnp.asarray(counts.tilt), counts.log_moves


def path_from_marginals(probs: Array, moves: Array, starts: Array) -> Array:
    """The best path of the chain on states and ages that has these marginals."""
    ages = probs.shape[2]

    def older(values: Array, combine: Any) -> Array:
        return jnp.concatenate([values[:, :-2], combine(values[:, -2], values[:, -1])[:, None]], 1)

    def share(part: Array, whole: Array) -> Array:
        return jnp.where(whole > 0, part / jnp.where(whole > 0, whole, 1), 0).clip(0, 1)

    def forward(best: Array, now: tuple[Array, ...]) -> tuple[Array, tuple[Array, ...]]:
        before, after, moved, start = now
        goes_on = jnp.pad(share(after[:, 1:], older(before, jnp.add)), ((0, 0), (0, 1)), "edge")
        staying, leaving = best + safe_log(goes_on), best + safe_log(1 - goes_on)
        into = leaving.max(1)[:, None] + safe_log(share(moved, moved.sum(1, keepdims=True)))
        following = jnp.concatenate([into.max(0)[:, None], older(staying, jnp.maximum)], 1)
        pointers = into.argmax(0), leaving.argmax(1), staying[:, -1] > staying[:, -2], best.argmax()
        return jnp.where(start, safe_log(after), following), pointers

    def backward(here: Array, now: tuple[Any, Array]) -> tuple[Array, Array]:
        (source, left_at, was_oldest, best), start = now
        state, age = jnp.divmod(here, ages)
        stayed = here - 1 + ((age == ages - 1) & was_oldest[state])
        before = jnp.where(age == 0, source[state] * ages + left_at[source[state]], stayed)
        return jnp.where(start, best, before), state

    best, pointers = lax.scan(forward, jnp.zeros_like(probs[0]), (jnp.roll(probs, 1, 0), probs, moves, starts))
    return lax.scan(backward, best.argmax(), (pointers, starts), reverse=True)[1]
