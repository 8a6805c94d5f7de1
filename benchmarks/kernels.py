"""Value and gradient of the log-likelihood in float64, beside dynamax, on one core and on all.

    pip install ".[benchmark]" && python benchmarks/kernels.py

Both sides get the same parameters and data, compute the emission densities inside the timed function, and
must agree on the value and the gradient before they are timed.
"""

import json
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from importlib.metadata import version
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist
from dynamax.hidden_markov_model import hmm_filter
from dynamax.linear_gaussian_ssm.inference import lgssm_filter, make_lgssm_params
from jax.flatten_util import ravel_pytree

from seqppl.distributions import HiddenMarkov, LinearGaussian

REPEATS = 31


class Work(NamedTuple):
    name: str
    ours: Callable[..., Any]
    peer: Callable[..., Any]
    arguments: tuple[Any, Any]


def hidden_markov(states: int, length: int) -> Work:

    rng = np.random.default_rng(states)
    parameters = {
        "initial": np.full(states, 1 / states),
        "transition": 0.8 * np.eye(states) + 0.2 * rng.dirichlet(np.ones(states), states),
        "mean": np.arange(states, dtype=float),
        "sd": np.full(states, 0.7),
    }

    def law(p: Any) -> HiddenMarkov:
        return HiddenMarkov(p["initial"], p["transition"], dist.Normal(p["mean"], p["sd"]), length=length)

    def peer(p: Any, y: Any) -> Any:
        log_emission = jax.scipy.stats.norm.logpdf(y[:, None], p["mean"], p["sd"])
        return hmm_filter(p["initial"], p["transition"], log_emission).marginal_loglik

    y = law(parameters).sample(jax.random.key(0))
    return Work(f"HMM, K={states}, T={length:,}", lambda p, y: law(p).log_prob(y), peer, (parameters, y))


def linear_gaussian(name: str, states: int, outputs: int, length: int) -> Work:

    rng = np.random.default_rng(states)
    local_level = states == 1
    parameters = (
        np.zeros(states),
        np.eye(states),
        np.eye(1) if local_level else 0.95 * np.linalg.qr(rng.normal(size=(states, states)))[0],
        np.sqrt(0.1) * np.eye(states),
        np.eye(1) if local_level else rng.normal(size=(outputs, states)),
        np.eye(outputs),
    )

    def matrices(p: Any) -> tuple[Any, ...]:
        return p[0], p[1] @ p[1].T, p[2], p[3] @ p[3].T, p[4], p[5] @ p[5].T

    def ours(p: Any, y: Any) -> Any:
        return LinearGaussian(*matrices(p), length=length).log_prob(y)

    def peer(p: Any, y: Any) -> Any:
        return lgssm_filter(make_lgssm_params(*matrices(p)), y).marginal_loglik

    y = LinearGaussian(*matrices(parameters), length=length).sample(jax.random.key(0))
    return Work(f"{name}, T={length:,}", ours, peer, (parameters, y))


def works() -> Iterator[Work]:
    yield hidden_markov(3, 10_000)
    yield hidden_markov(16, 10_000)
    yield linear_gaussian("Local level", 1, 1, 10_000)
    yield linear_gaussian("LDS, 4 states, 2 outputs", 4, 2, 5_000)


def measure() -> dict[str, list[float]]:
    """Median seconds of ours and the peer's, taken in turns so that both meet the same machine."""

    jax.config.update("jax_enable_x64", True)
    medians = {}
    for work in works():
        arguments = jax.device_put(work.arguments)
        sides = [jax.jit(jax.value_and_grad(function)) for function in (work.ours, work.peer)]
        ours, peer = (ravel_pytree(side(*arguments))[0] for side in sides)
        # dynamax adds 1e-9 to each innovation covariance, which a long random walk magnifies.
        np.testing.assert_allclose(ours, peer, rtol=1e-5, atol=1e-5, err_msg=work.name)
        seconds: list[list[float]] = [[], []]
        for _ in range(REPEATS):
            for side, times in zip(sides, seconds, strict=True):
                jax.block_until_ready(side(*arguments))
                began = time.perf_counter()
                jax.block_until_ready(side(*arguments))
                times.append(time.perf_counter() - began)
        medians[work.name] = [statistics.median(times) for times in seconds]
    return medians


def measure_on(cores: set[int]) -> dict[str, list[float]]:
    """In a process of its own, since XLA counts the cores once, at its start."""
    command = [sys.executable, __file__, "--measure"]
    os.sched_setaffinity(0, cores)
    return json.loads(subprocess.check_output(command))


def main() -> None:
    cores = os.sched_getaffinity(0)
    single, every = measure_on({min(cores)}), measure_on(cores)
    print(
        f"Python {platform.python_version()}, JAX {version('jax')}, dynamax {version('dynamax')}, {len(cores)} cores\n"
    )
    print("| Work | seqppl, ms | dynamax, ms | Ratio, one core | Ratio, all cores |\n|---|---|---|---|---|")
    for name, (ours, peer) in single.items():
        print(
            f"| {name} | {1e3 * ours:.2f} | {1e3 * peer:.2f} | {peer / ours:.1f} | "
            f"{every[name][1] / every[name][0]:.1f} |"
        )


if __name__ == "__main__":
    if "--measure" in sys.argv:
        print(json.dumps(measure()))
    else:
        main()
