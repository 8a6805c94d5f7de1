"""How time and memory grow with the length, the sequences and the draws; and the peak memory of large work.

    python benchmarks/scale.py [growth] [gradient] [queries] [full]

Each figure comes from a fresh process. "full", a default fit at T=100,000, takes minutes and is run only if named.
"""

import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from fresh import in_fresh_process, peak_bytes

MAX_GROWTH = 12
GIGABYTE = 1e9


class Figure(NamedTuple):
    work: str
    measure: str
    value: float
    limit: float


def _seconds(work: Callable[[], Any], repeats: int) -> float:
    """The least processor time of some runs, after one that compiles."""
    times = []
    for _ in range(repeats + 1):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times[1:])


def _series(kind: str, length: int, rng: np.random.Generator, states: int = 4) -> np.ndarray:
    if kind == "gaussian":
        return rng.normal(0, 0.5, length).cumsum() + rng.normal(size=length)
    path = (rng.integers(1, states, length) * (rng.random(length) < 0.05)).cumsum() + rng.integers(states)
    return rng.normal(3.0 * (path % states))


def _model(kind: str) -> Any:
    from seqppl import zoo

    return zoo.Structural() if kind == "gaussian" else zoo.HMM(4)


def fit_and_ask(kind: str, length: int, sequences: int, draws: int) -> float:
    import seqppl

    rng = np.random.default_rng(0)
    data = [_series(kind, length, rng) for _ in range(sequences)]
    sizes = {"chains": 1, "warmup": draws, "draws": draws, "starts": 4, "target_accept": 0.8}

    def work() -> None:
        fit = seqppl.fit(_model(kind), data if sequences > 1 else data[0], progress=False, **sizes)
        fit.smooth(), fit.to_arviz()

    return _seconds(work, 1)


def gradient(kind: str, length: int) -> float:
    """Of an HMM with 16 states, or a linear system with 4 states and 2 outputs, in every parameter."""
    import jax
    import numpyro.distributions as dist

    from seqppl.distributions import HiddenMarkov, LinearGaussian

    jax.config.update("jax_enable_x64", True)
    rng = np.random.default_rng(0)
    if kind == "gaussian":
        y, identity = rng.normal(size=(length, 2)), np.eye(4)
        point = np.zeros(4), identity, 0.9 * identity, identity, rng.normal(size=(2, 4)), np.eye(2)
    else:
        y = _series(kind, length, rng, 16)
        point = np.full(16, 1 / 16), 0.84 * np.eye(16) + 0.01, 3.0 * np.arange(16), np.ones(16)

    def log_likelihood(point: Any, y: Any) -> Any:
        if kind == "gaussian":
            return LinearGaussian(*point, length=length).log_prob(y)
        return HiddenMarkov(*point[:2], dist.Normal(*point[2:]), length=length).log_prob(y)

    compiled, arguments = jax.jit(jax.value_and_grad(log_likelihood)), jax.device_put((point, y))
    return _seconds(lambda: jax.block_until_ready(compiled(*arguments)), 5)


def long_fit(kind: str, every_query: bool, **sizes: Any) -> float:
    import seqppl

    began = time.process_time()
    fit = seqppl.fit(_model(kind), _series(kind, 100_000, np.random.default_rng(0)), progress=False, **sizes)
    fit.smooth(), fit.to_arviz()
    if every_query:
        for query in (fit.filter, fit.viterbi, fit.sample_states, fit.log_score, fit.residual_tests, fit.simulate):
            query()
        fit.predictive_check(), fit.forecast(10), fit.online().update(0.0)
        if fit.has_discrete_states:
            fit.dwell_times(), fit.stationary()
        with tempfile.TemporaryDirectory() as folder:
            fit.plot().savefig(Path(folder, "overview.png"))
            fit.save(Path(folder, "fit.nc"))
            seqppl.load(Path(folder, "fit.nc"))
    return time.process_time() - began


class Cost(NamedTuple):
    seconds: float
    peak: float  # the process's, in bytes
    added: float  # the part of that which came after the imports


def _measure_here(work: Callable[..., float], arguments: dict[str, Any]) -> Cost:
    import seqppl

    warnings.simplefilter("ignore", seqppl.FitWarning)
    imported = peak_bytes()
    seconds = work(**arguments)
    return Cost(seconds, peak_bytes(), peak_bytes() - imported)


def measure(work: Callable[..., float], **arguments: Any) -> Cost:
    cost, _ = in_fresh_process(_measure_here, work, arguments)
    print(f"{work.__name__} {arguments}: {cost.seconds:.4g} s, {cost.peak / GIGABYTE:.2f} GB", file=sys.stderr)
    return cost


def _growth(work: str, small: Cost, large: Cost) -> list[Figure]:
    return [
        Figure(work, "time, ratio", large.seconds / small.seconds, MAX_GROWTH),
        Figure(work, "memory, ratio", large.added / small.added, MAX_GROWTH),
    ]


def _growth_of_fits(kind: str) -> list[Figure]:
    def cost(length: int = 2000, sequences: int = 1, draws: int = 100) -> Cost:
        return measure(fit_and_ask, kind=kind, length=length, sequences=sequences, draws=draws)

    small = cost()
    return [
        *_growth(f"{kind} fit, T from 2,000 to 20,000", small, cost(length=20_000)),
        *_growth(f"{kind} fit, 100 to 1,000 draws", small, cost(draws=1000)),
        *_growth(f"{kind} fit, 40 to 400 sequences of 50", cost(50, 40), cost(50, 400)),
    ]


def _growth_of_gradients(kind: str) -> list[Figure]:
    costs = [measure(gradient, kind=kind, length=length) for length in (10_000, 100_000, 1_000_000)]
    figures = _growth(f"{kind} gradient, T from 10,000 to 100,000", *costs[:2])
    figures += _growth(f"{kind} gradient, T from 100,000 to 1,000,000", *costs[1:])
    if kind == "discrete":
        figures.append(Figure("discrete gradient, T=1,000,000, K=16", "peak, GB", costs[2].peak / GIGABYTE, 1.5))
    return figures


def _every_query(kind: str) -> list[Figure]:
    cost = measure(long_fit, kind=kind, every_query=True, chains=1, warmup=30, draws=250, starts=2, target_accept=0.8)
    return [Figure(f"{kind} fit of 250 draws, T=100,000, every query", "peak, GB", cost.peak / GIGABYTE, 2)]


def _default_fit(kind: str) -> list[Figure]:
    cost = measure(long_fit, kind=kind, every_query=False)
    return [Figure("default fit, T=100,000, K=4, smooth and to_arviz", "peak, GB", cost.peak / GIGABYTE, 2)]


PARTS = {"growth": _growth_of_fits, "gradient": _growth_of_gradients, "queries": _every_query, "full": _default_fit}


def main(parts: Sequence[str]) -> None:
    if unknown := set(parts) - PARTS.keys():
        raise SystemExit(f"There is no part {unknown.pop()!r}. Choose from: {', '.join(PARTS)}.")
    print("| Work | Measure | Figure | Limit |\n|---|---|---|---|")
    for part in parts:
        for kind in ("discrete",) if part == "full" else ("discrete", "gaussian"):
            for figure in PARTS[part](kind):
                missed = "" if figure.value <= figure.limit else ", missed"
                print(f"| {figure.work} | {figure.measure} | {figure.value:.2f} | {figure.limit}{missed} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ("growth", "gradient", "queries"))
