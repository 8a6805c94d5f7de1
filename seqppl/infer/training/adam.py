"""Training a network by Adam on windows of the data, until it stops improving on values that are held out."""

import itertools
import math
import time
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from seqppl.arguments import require_positive, require_whole
from seqppl.density.program import Trace, is_latent, is_observed, log_density, named_values, sequence_sites
from seqppl.density.target import Target, from_prior, locate, stack
from seqppl.infer.estimate import Estimate, Task
from seqppl.infer.training.splitting import Split, split
from seqppl.kernels.neural import Steps
from seqppl.runtime.compiling import compiled, random_keys

MAX_ITERATIONS = 5000
_WARMUP = 20
# The estimate is a running average of the iterates, mostly of the last 1 / _RECENCY of them. That does the work of
# a falling learning rate, and needs no horizon.
_RECENCY = 15
# Training ends after this many iterations without a better score, if they are also a fifth of all so far.
_PATIENCE = 200
_MIN_CHECKS_WAITED = 5


class _State(NamedTuple):
    z: Array
    average: Array
    optimiser: Any
    memory: Any  # of each window, which the next one in its row of the batch continues


def _optimiser(rate: Any) -> Any:
    import optax

    return optax.chain(optax.clip_by_global_norm(1.0), optax.adam(rate, b2=0.99))


def _site(trace: Trace) -> Any:
    sites = sequence_sites(trace)
    if sum(map(is_observed, trace.values())) != 1 or not (sites and sites[0]["fn"].provides("network")):
        raise ValueError(
            "method='adam' is for zoo.NeuralSequence, or a model whose one observed site is a NeuralCategorical or a "
            "NeuralGaussian. Use method='map'."
        )
    return sites[0]


@compiled
def _steps(target: Target, z: Array) -> tuple[Steps, Array]:
    site = _site(target.trace(z))
    law = site["fn"]
    return law.steps(site["value"]), law.support(site["value"])


@compiled
def _values(target: Target, z: Array) -> Any:
    return named_values(target.trace(z))


def _start(target: Target, z: np.ndarray, rows: int) -> _State:
    def shapes(z: Array) -> Any:
        return _optimiser(1.0).init(z), _site(target.trace(z))["fn"].network().blank

    optimiser, memory = jax.tree.map(lambda part: np.zeros(part.shape, part.dtype), jax.eval_shape(shapes, z))
    return _State(z, z, optimiser, jax.tree.map(lambda part: np.stack([part] * rows), memory))  # type: ignore[arg-type]


@compiled
def _update(
    target: Target, state: _State, batch: Steps, count: Array, rate: Array, share: Array
) -> tuple[_State, Array]:
    def loss(z: Array) -> tuple[Array, Any]:
        trace = target.trace(z)
        memory, terms = jax.vmap(_site(trace)["fn"].resume)(state.memory, batch)
        return -terms.mean() - log_density(trace, is_latent) / count, (memory, terms.mean())

    gradient, (memory, score) = jax.grad(loss, has_aux=True)(state.z)
    change, optimiser = _optimiser(rate).update(gradient, state.optimiser)
    z = state.z + change
    return _State(z, state.average + share * (z - state.average), optimiser, memory), score


@compiled
def _score(target: Target, z: Array, chunks: Steps) -> Array:
    law = _site(target.trace(z))["fn"]
    return jax.lax.scan(law.resume, law.network().blank, chunks)[1]


def _first_point(task: Task) -> np.ndarray:
    target, guess = task.target, task.model.guess(task.data, task.rng)
    z = np.zeros((1, target.size))
    if guess is None:
        # A network starts best from small weights.
        z = 0.3 * from_prior(target, random_keys(task.rng, 1), z)
    if values := task.model.as_sites(guess or {}) | task.init:
        z = locate(target, stack([values]), z)
    if not np.isfinite(z).all():
        raise ValueError("The starting weights are outside the range that their prior allows. Pass init=.")
    # Single precision is twice as fast, and its rounding is far below the noise of a minibatch.
    return z[0].astype(np.float32)


class _EarlyStopping:
    """Keeps the weights whose gain over the start on the held-out values, less its standard error, is greatest."""

    def __init__(self, target: Target, parts: Split, z: np.ndarray) -> None:
        self.target, self.parts = target, parts
        self.first = self._terms(z)
        self.z, self.iteration, self.gain, self.score = z, 0, 0.0, self._mean(self.first)

    def _terms(self, z: Any) -> np.ndarray:
        if not self.parts.held_out:
            return np.zeros(0)
        return np.asarray(_score(self.target, z, self.parts.checked), float)[self.parts.counted]

    @staticmethod
    def _mean(terms: np.ndarray) -> float:
        return float(terms.mean()) if len(terms) else math.nan

    def check(self, z: Any, iteration: int) -> float:
        terms = self._terms(z)
        with np.errstate(invalid="ignore", over="ignore"):
            gains = terms - self.first
            gain = gains.mean() - gains.std() / math.sqrt(len(gains)) if len(gains) else math.inf
        if gain >= self.gain:
            self.z, self.iteration, self.gain, self.score = z, iteration, gain, self._mean(terms)
        return self._mean(terms)


def train(
    task: Task,
    *,
    max_iterations: int | None = None,
    seconds: float | None = None,
    learning_rate: float = 0.005,
    batch_size: int = 32,
    window: int = 32,
    holdout: float | None = None,
) -> Estimate:
    """The trace has a row for each check: the iteration, and the mean log score in training and held out."""
    began, target = time.perf_counter(), task.target
    require_whole("batch_size", batch_size, minimum=1)
    require_whole("window", window, minimum=1)
    require_positive("learning_rate", learning_rate)
    if seconds is not None:
        require_positive("seconds", seconds)
    elif max_iterations is None:
        max_iterations = MAX_ITERATIONS
    if task.starts not in (None, 1):
        raise ValueError("method='adam' has one start. Leave starts out, and try another seed.")

    steps, possible = jax.device_get(_steps(target, np.zeros(target.size)))
    if not possible:
        raise ValueError("Some value is outside the support of the model's distribution. Symbols run from 0 to K-1.")
    z = _first_point(task)
    parts = split(steps, target.program.starts, holdout, task.rng)
    rows, batches = parts.batches(batch_size, window)
    state, stopping = _start(target, z, rows), _EarlyStopping(target, parts, z)
    # Checks take a small part of the time, whatever the size of the data.
    interval = max(5, 10 * parts.held_out // (rows * window))
    trace, recent, settled, diverged = [(0, math.nan, stopping.score)], [], False, False
    with task.bar("training", max_iterations) as bar:
        for iteration in itertools.islice(itertools.count(1), max_iterations):
            rate, share = learning_rate * min(iteration / _WARMUP, 1), _RECENCY / (iteration + _RECENCY - 1)
            state, score = _update(target, state, next(batches), *np.float32([len(parts.rows), rate, share]))
            recent.append(float(score))
            bar.update()
            if diverged := not math.isfinite(recent[-1]):
                break
            last = iteration == max_iterations or (seconds is not None and time.perf_counter() - began > seconds)
            if last or iteration % interval == 0:
                trace.append((iteration, float(np.mean(recent)), stopping.check(state.average, iteration)))
                recent = []
                settled = iteration - stopping.iteration >= max(_PATIENCE, iteration / 5, _MIN_CHECKS_WAITED * interval)
                if last or settled:
                    break

    values = jax.device_get(_values(target, np.asarray(stopping.z, float)))
    numbers = {
        "weights": target.size,
        "iterations": trace[-1][0],
        "best_iteration": stopping.iteration,
        "stopped_early": settled,
        "held_out": parts.held_out,
        "held_out_log_score": stopping.score,
    }
    estimate = Estimate({name: value[None, None] for name, value in values.items()}, trace=np.array(trace))
    estimate.numbers = numbers
    if diverged:
        estimate.problems.append(f"Training diverged at iteration {iteration}. Try a lower learning_rate.")
    return estimate


def notes(numbers: dict[str, Any]) -> list[str]:
    """How training ended, from an estimate's numbers."""
    if not numbers["held_out"]:
        return ["Nothing was held out, so nothing checked for overfitting."]
    if not numbers["stopped_early"]:
        return ["Training reached its limit, and may improve with more: raise max_iterations or seconds."]
    if not numbers["best_iteration"]:
        return ["Training never clearly improved on its start for the held-out values, so the start was kept."]
    return []
