"""Parallel in time beside sequential, on JAX's default device: value and gradient at T=100,000."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from timing import gradient_of, in_turns, require_agreement

from seqppl.kernels import discrete, gaussian, parallel_scan

LENGTH = 100_000


def in_blocks(block: int, work: Callable[[], Any]) -> Any:
    with parallel_scan.forced_block(block):
        return work()


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    rng, identity = np.random.default_rng(0), np.eye(4)
    chain = discrete.Chain(np.full(4, 0.25), 0.05 + 0.8 * identity)
    system = gaussian.System(np.zeros(4), identity, 0.9 * identity, np.zeros(4), identity, identity[:2], np.eye(2))
    # Gaps keep the sequential filter's gains from settling.
    y = np.where(rng.random((LENGTH, 2)) < 0.1, np.nan, rng.normal(size=(LENGTH, 2)))
    works = {
        "HMM, K=4": gradient_of(discrete.log_likelihood, chain, rng.normal(size=(LENGTH, 4))),
        "LDS (4, 2)": gradient_of(gaussian.log_likelihood, system, y),
    }
    for name, work in works.items():
        sides = partial(in_blocks, 0, work), partial(in_blocks, 32, work)
        require_agreement(*(side() for side in sides), 1e-6)
        sequential, parallel = in_turns(*sides)
        print(f"{name} on {jax.devices()[0].device_kind}: {1e3 * parallel:.1f} ms, {sequential / parallel:.2f} times")


if __name__ == "__main__":
    main()
