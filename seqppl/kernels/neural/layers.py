"""The five kinds of causal layer, on Equinox.

Each is called as `memory, output = layer(memory, x, depth)`, on any number of steps `x[time, unit]`. The memory is
all that it needs of earlier steps, so one code path serves training, scoring and drawing one step at a time.
`depth[t]` counts the earlier steps of the same sequence, and nothing further back may be seen.
"""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from seqppl.kernels.neural.body import HEADS, Body

_TAPS = 3
# Scores must change by several nats for attention to pick out one lag, and the other weights move far less.
_LAG_GAIN = 8.0


def _linear(inputs: int, outputs: int, *, bias: bool = True) -> eqx.nn.Linear:
    # Only the shapes count: `Body.build` supplies every value.
    return eqx.nn.Linear(inputs, outputs, bias, key=jax.random.key(0))


def _normalised(x: Array) -> Array:
    # The 1 leaves small inputs nearly as they are, so that the size of a real value is not lost.
    return x * lax.rsqrt((1 + jnp.mean(x**2, -1, keepdims=True)) / 2)


class ElmanCell(eqx.Module):
    input: eqx.nn.Linear
    hidden: eqx.nn.Linear

    def __call__(self, x: Array, state: Array) -> Array:
        return jnp.tanh(self.input(x) + self.hidden(state))


class Recurrent(eqx.Module):
    """h[t] = cell(x[t], h[t-1]), from h = 0."""

    cell: Any

    def blank(self, like: Array) -> Array:
        return jnp.zeros_like(like)

    def __call__(self, memory: Array, x: Array, depth: Array) -> tuple[Array, Array]:
        def step(state: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            state = self.cell(now[0], jnp.where(now[1] > 0, state, 0))
            return state, state

        return lax.scan(step, memory, (x, depth))


class Convolution(eqx.Module):
    """x[t] + out(gelu(filter(x[t], x[t - d], x[t - 2d]))), for the dilation d."""

    filter: eqx.nn.Linear
    out: eqx.nn.Linear
    dilation: int = eqx.field(static=True)

    def blank(self, like: Array) -> Array:
        return jnp.zeros(((_TAPS - 1) * self.dilation, len(like)), like.dtype)

    def __call__(self, memory: Array, x: Array, depth: Array) -> tuple[Array, Array]:
        reach, seen = len(memory), jnp.concatenate([memory, _normalised(x)])
        taps = [
            jnp.where(lag <= depth[:, None], seen[reach - lag : len(seen) - lag], 0)
            for lag in range(0, reach + 1, self.dilation)
        ]
        hidden = jax.nn.gelu(jax.vmap(self.filter)(jnp.concatenate(taps, -1)))
        return seen[len(x) :], x + jax.vmap(self.out)(hidden)


class FeedForward(eqx.Module):
    up: eqx.nn.Linear
    down: eqx.nn.Linear

    def __call__(self, x: Array) -> Array:
        return x + jax.vmap(self.down)(jax.nn.gelu(jax.vmap(self.up)(_normalised(x))))


class Attention(eqx.Module):
    """A Transformer block over the last `context` steps. Position enters as a score for each head and lag."""

    query: eqx.nn.Linear
    key_value: eqx.nn.Linear
    out: eqx.nn.Linear
    lag_scores: Array
    feed_forward: FeedForward
    context: int = eqx.field(static=True)

    def blank(self, like: Array) -> Array:
        return jnp.zeros((self.context - 1, 2 * len(like)), like.dtype)

    def __call__(self, memory: Array, x: Array, depth: Array) -> tuple[Array, Array]:
        normalised = _normalised(x)
        seen = jnp.concatenate([memory, jax.vmap(self.key_value)(normalised)])
        query, key, value = (
            part.reshape(len(part), HEADS, -1) for part in (jax.vmap(self.query)(normalised), *jnp.split(seen, 2, -1))
        )
        # Each head starts out preferring recent steps, some far more than others.
        recency = -np.outer(4.0 ** -np.arange(HEADS), np.arange(self.context))
        by_lag = _LAG_GAIN * self.lag_scores.reshape(HEADS, -1) + recency.astype(x.dtype)
        lag = np.arange(len(memory), len(seen))[:, None] - np.arange(len(seen))
        visible = (lag >= 0) & (lag < self.context) & (lag <= depth[:, None])
        scores = jnp.einsum("thd,shd->hts", query, key) / math.sqrt(key.shape[-1])
        shares = jax.nn.softmax(jnp.where(visible, scores + by_lag[:, lag.clip(0, self.context - 1)], -jnp.inf))
        mixed = jnp.einsum("hts,shd->thd", shares, value).reshape(x.shape)
        return seen[len(x) :], self.feed_forward(x + jax.vmap(self.out)(mixed))


class DiagonalStateSpace(eqx.Module):
    """h[t] = a h[t-1] + sqrt(1 - |a|^2) drive(x[t]), with one complex a inside the unit circle for each entry of h."""

    drive: eqx.nn.Linear
    out: eqx.nn.Linear
    log_rate: Array
    angle: Array
    feed_forward: FeedForward

    def blank(self, like: Array) -> Array:
        return jnp.zeros((2, len(self.angle)), like.dtype)

    def __call__(self, memory: Array, x: Array, depth: Array) -> tuple[Array, Array]:
        # The weights are departures from memories of 1 to 30 steps, at angles that cover the half circle evenly.
        modes = len(self.angle)
        rate = np.geomspace(1, 1 / 30, modes).astype(x.dtype) * jnp.exp(self.log_rate)
        angle = (np.pi * (np.arange(modes) * (math.sqrt(5) - 1) / 2 % 1) ** 2).astype(x.dtype) + self.angle
        real, imaginary = jnp.exp(-rate) * jnp.cos(angle), jnp.exp(-rate) * jnp.sin(angle)
        drive = jax.vmap(self.drive)(_normalised(x)).reshape(len(x), 2, modes) * jnp.sqrt(-jnp.expm1(-2 * rate))

        def step(state: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            state = jnp.where(now[1] > 0, state, 0)
            state = real * state + jnp.stack([-imaginary, imaginary]) * state[::-1] + now[0]
            return state, state

        memory, states = lax.scan(step, memory, (drive, depth))
        return memory, self.feed_forward(x + jax.vmap(self.out)(states.reshape(len(x), -1)))


def _layer(body: Body, level: int) -> eqx.Module:
    width = int(body.width)
    if body.kind == "rnn":
        return Recurrent(ElmanCell(_linear(width, width), _linear(width, width, bias=False)))
    if body.kind == "gru":
        return Recurrent(eqx.nn.GRUCell(width, width, key=jax.random.key(0)))
    if body.kind == "convolution":
        return Convolution(_linear(_TAPS * width, width), _linear(width, width), 2**level)
    feed_forward = FeedForward(_linear(width, 2 * width), _linear(2 * width, width))
    if body.kind == "transformer":
        projections = _linear(width, width), _linear(width, 2 * width, bias=False), _linear(width, width)
        return Attention(*projections, jnp.zeros(HEADS * body.context), feed_forward, int(body.context))
    modes = -(-width // 2)
    drive, out = _linear(width, 2 * modes, bias=False), _linear(2 * modes, width)
    return DiagonalStateSpace(drive, out, jnp.zeros(modes), jnp.zeros(modes), feed_forward)


def stack(body: Body) -> tuple[eqx.Module, ...]:
    return tuple(_layer(body, level) for level in range(body.layers))
