"""Draws are batched on an accelerator. Here the CPU is made to act as one."""

import numpy as np
import pytest
from kernels.helpers import assert_close

from seqppl.kernels import discrete, parallel_scan
from seqppl.runtime.compiling import for_all, over_draws


@pytest.mark.slow
def test_batched_draws_match_draws_taken_in_turn(float64):
    rng, batched = np.random.default_rng(0), []
    transitions = rng.dirichlet(np.ones(3), (5, 3))
    # One draw that the tree of products cannot take sends its whole batch to logarithms.
    transitions[4] = np.eye(3)

    @over_draws
    def smoothed(log_emission, transition):
        batched.append(hasattr(transition, "batch_dim"))
        return discrete.smooth(discrete.Chain(np.full(3, 1 / 3), transition), log_emission)

    log_emission, sides = rng.normal(size=(20, 3)), []
    for block in (0, 4):
        with parallel_scan.forced_block(block):
            sides.append(for_all(smoothed, log_emission, transitions, 2))
    assert batched == [False, True]
    assert_close(*sides)
