"""NUTS: one compiled chain, run from a thread for each chain and steered from the host."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.infer import hmc_util

from seqppl.density.target import Target, evaluate
from seqppl.infer.mcmc.checkpoint import Arrays, Checkpoint
from seqppl.infer.mcmc.trajectory import Noise, Point, build_tree, either, noise_of
from seqppl.infer.optimise.modes import Metric, rough_mode
from seqppl.runtime.compiling import compiled
from seqppl.runtime.threads import Tick, is_in_step, side_by_side

# A block of transitions runs without the host. It is kept short, so that Ctrl-C is heard.
_BLOCK = 128
_BLOCK_SECONDS = 0.15
_STATS = ("lp", "energy", "acceptance_rate", "step_size", "n_steps", "tree_depth", "diverging")
# How many draws the current metric is worth when it is updated from a window.
_METRIC_WEIGHT = 5


class SamplerSettings(NamedTuple):
    target_accept: float
    thinning: int  # transitions for each draw


class _State(NamedTuple):
    u: Any
    potential: Any
    gradient: Any
    averaging: Any  # of the log step size


@compiled
def _advance(
    target: Target, metric: Metric, state: _State, noise: Noise, count: Array, adapt: Array, acceptance: Array
) -> Any:
    """`count` transitions. Returns the new state, and for each a row of u, its gradient and the statistics."""
    potential_and_grad = jax.value_and_grad(lambda u: -target.log_posterior(metric.position(u)))
    _, average = hmc_util.dual_averaging()

    def transition(row: Array, carry: tuple[_State, Array]) -> tuple[_State, Array]:
        state, rows = carry
        step_size = jnp.exp(jnp.where(adapt, state.averaging[0], state.averaging[1]))
        now = jax.tree.map(lambda stack: stack[row], noise)
        path, depth = build_tree(
            potential_and_grad, Point(state.u, now.momentum, state.potential, state.gradient), step_size, now
        )
        draw, accepted = path.draw, path.acceptance_sum / path.steps
        averaging = either(adapt, average(acceptance - accepted, state.averaging), state.averaging)
        stats = jnp.array((-draw.potential, draw.energy, accepted, step_size, path.steps, depth, path.diverging))
        state = _State(draw.position, draw.potential, draw.gradient, averaging)
        return state, rows.at[row].set(jnp.concatenate([state.u, state.gradient, stats]))

    return lax.fori_loop(0, count, transition, (state, jnp.zeros((_BLOCK, 2 * len(state.u) + len(_STATS)))))


def _fresh_averaging(log_step: float) -> tuple[np.ndarray, ...]:
    return tuple(map(np.array, (log_step, log_step, 0.0, 0, log_step + np.log(2.0))))


def _first_state(target: Target, metric: Metric, rng: np.random.Generator) -> _State:
    """A draw from the approximation, pulled towards its centre if the posterior disagrees."""
    u = rng.normal(size=target.size)
    floor = evaluate(target, metric.centre).value - 3 * target.size - 10
    while not ((found := evaluate(target, metric.position(u))).finite and found.value > floor):
        u /= 2
    gradient = -(found.gradient @ metric.factor if metric.factor.ndim == 2 else found.gradient * metric.factor)
    return _State(u, np.array(-found.value), gradient, _fresh_averaging(np.log(0.3)))


def _matrix_power(matrix: np.ndarray, power: float) -> np.ndarray:
    strengths, directions = np.linalg.eigh(matrix)
    return directions * strengths**power @ directions.T


def _refit(metric: Metric, state: _State, u: np.ndarray, gradients: np.ndarray) -> tuple[Metric, _State]:
    """A metric halfway between the covariance of the draws and the inverse covariance of the gradients.

    For a Gaussian the two agree, and their errors cancel, so few draws go a long way.
    """
    if metric.factor.ndim == 1:
        spread, slope = (len(u) * x.var(0) + _METRIC_WEIGHT for x in (u, gradients))
        change = (spread / slope) ** 0.25
        return Metric(metric.centre, metric.factor * change), state._replace(
            u=state.u / change, gradient=state.gradient * change
        )
    spread, slope = ((x - x.mean(0)).T @ (x - x.mean(0)) + _METRIC_WEIGHT * np.eye(x.shape[1]) for x in (u, gradients))
    root, inverse_root = _matrix_power(slope, 0.5), _matrix_power(slope, -0.5)
    change = _matrix_power(inverse_root @ _matrix_power(root @ spread @ root, 0.5) @ inverse_root, 0.5)
    if not np.isfinite(change).all():
        return metric, state
    state = state._replace(u=np.linalg.solve(change, state.u), gradient=state.gradient @ change)
    return Metric(metric.centre, metric.factor @ change), state


class _Chain:
    """A chain as it stands: its metric, state and seed, the transitions made, and the rows of its present window."""

    def __init__(
        self, metric: Metric, state: _State, seed: int, done: int = 0, rows: tuple[np.ndarray, ...] = ()
    ) -> None:
        self.metric, self.state, self.seed, self.done, self.rows = metric, state, seed, done, rows

    def record(self) -> Arrays:
        state = self.state._asdict()
        averaging = {f"averaging{k}": part for k, part in enumerate(state.pop("averaging"))}
        return self.metric._asdict() | state | averaging | {"seed": self.seed, "done": self.done, "rows": self.rows}

    @classmethod
    def resumed(cls, record: Arrays, target: Target, checkpoint: Checkpoint) -> "_Chain":
        averaging = tuple(value for name, value in sorted(record.items()) if name.startswith("averaging"))
        state = _State(**{name: record.get(name, averaging) for name in _State._fields})
        metric = Metric(record["centre"], record["factor"])
        if not np.isclose(evaluate(target, metric.position(state.u)).value, -state.potential, rtol=1e-10, atol=1e-7):
            raise checkpoint.mismatch("its model, priors or data give another density")
        return cls(metric, state, int(record["seed"]), int(record["done"]), (record["rows"],))

    def _adapt(self) -> None:
        u, gradients, _ = self._columns()
        self.metric, state = _refit(self.metric, self.state, u, gradients)
        self.state = state._replace(averaging=_fresh_averaging(state.averaging[1]))

    def _columns(self) -> list[np.ndarray]:
        size = len(self.metric.centre)
        return np.split(np.concatenate(self.rows), [size, 2 * size], axis=1)

    def run(
        self, advance: Callable[..., Any], warmup: int, total: int, keep: Callable[["_Chain"], None], tick: Tick
    ) -> None:
        """Make the rest of `total` transitions. How they fall into blocks changes none of them."""
        window_ends = [window.end + 1 for window in hmc_util.build_adaptation_schedule(warmup)] if warmup else []
        block = 1
        tick(self.done)
        while self.done < total:
            if self.done in window_ends:
                if self.done < warmup:
                    with np.errstate(invalid="ignore"):
                        self._adapt()
                self.rows = ()
            end = min(end for end in (*window_ends, total) if end > self.done)
            steps, began = min(block, end - self.done), time.perf_counter()
            noise = noise_of(self.seed, range(self.done, self.done + steps), len(self.state.u), _BLOCK)
            self.state, rows = jax.device_get(advance(self.metric, self.state, noise, steps, self.done < warmup))
            self.done, self.rows = self.done + steps, (*self.rows, rows[:steps].copy())
            affordable = 1 if is_in_step() else steps * _BLOCK_SECONDS / (time.perf_counter() - began)
            block = int(np.clip(affordable, 1, min(4 * block, _BLOCK)))
            keep(self)
            tick(steps)

    def draws(self, thinning: int) -> tuple[np.ndarray, np.ndarray]:
        u, _, stats = self._columns()
        stats = stats.reshape(-1, thinning, len(_STATS))
        # A divergence counts even if its own draw is not kept.
        stats[:, -1, _STATS.index("diverging")] = stats[..., _STATS.index("diverging")].max(1)
        return self.metric.position(u[thinning - 1 :: thinning]), stats[:, -1]


def _like_arguments(target: Target) -> tuple[Any, ...]:
    zeros = np.zeros(target.size)
    state = _State(zeros, np.array(0.0), zeros, _fresh_averaging(0.0))
    return target, rough_mode(zeros, zeros).metric, state, noise_of(0, range(0), target.size, _BLOCK), 0, False, 0.0


def start_compiling(target: Target) -> None:
    """The sampler takes longest to compile, so it does so while the modes are sought."""
    _advance.start(*_like_arguments(target))


def run_chains(
    target: Target,
    metrics: list[Metric],
    rng: np.random.Generator,
    warmup: int,
    draws: int,
    settings: SamplerSettings,
    bar: Any,
    checkpoint: Checkpoint | None = None,
    prefix: str = "",
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """One chain from each metric: the points [chain, draw, coordinate], and ArviZ's sample statistics.

    `prefix` sets the names of these chains apart from others in the checkpoint.
    """
    executable = _advance.given(*_like_arguments(target))

    def advance(*arguments: Any) -> Any:
        return executable(*arguments, float(settings.target_accept))

    def keep(name: str, chain: _Chain) -> None:
        if checkpoint:
            checkpoint.put(name, chain.record())

    chains = {}
    for number, metric in enumerate(metrics):
        # A resumed chain takes its random start too, so that later ones get theirs.
        fresh = _Chain(metric, _first_state(target, metric, rng), int(rng.integers(2**63)))
        name = f"{prefix}thinning{settings.thinning}-chain{number}"
        record = checkpoint.get(name) if checkpoint else None
        chains[name] = _Chain.resumed(record, target, checkpoint) if checkpoint and record else fresh
    total = warmup + draws * settings.thinning
    try:
        side_by_side(
            [partial(one.run, advance, warmup, total, partial(keep, name)) for name, one in chains.items()], bar
        )
    finally:
        if checkpoint:
            checkpoint.flush()
    points, table = map(np.stack, zip(*(chain.draws(settings.thinning) for chain in chains.values()), strict=True))
    stats = dict(zip(_STATS, np.moveaxis(table, -1, 0), strict=True))
    counts = {name: stats[name].astype(int) for name in ("n_steps", "tree_depth")}
    return points, stats | counts | {"diverging": stats["diverging"] > 0}
