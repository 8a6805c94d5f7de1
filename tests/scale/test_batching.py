"""Draws, starts and chains are batched on an accelerator. Here the CPU is made to act as one."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from kernels.helpers import assert_close
from numpy.testing import assert_allclose

import seqppl
from seqppl import zoo
from seqppl.data import as_sequences
from seqppl.density.preparation import build_target
from seqppl.density.target import evaluate
from seqppl.infer.mcmc.chain import JUMP, TREE, TURN, Compiled, Leg, State
from seqppl.infer.mcmc.transport import Sample, Transport, Warp
from seqppl.infer.optimise.modes import Metric
from seqppl.kernels import discrete, parallel_scan
from seqppl.runtime.compiling import for_all, map_first, over_draws

Y = np.random.default_rng(0).normal(np.tile([-2.0, 2.0], 2).repeat(10))


def target_of(model, y):
    data = as_sequences(y)
    return build_target(model.prepared(data), data)[0]


def on_both(work):
    """As on the CPU, and as on an accelerator."""
    sides = []
    for block in (0, 8):
        with parallel_scan.forced_block(block):
            sides.append(work())
    return sides


@pytest.mark.parametrize("count", [0, 1, 4, 7])
def test_a_batch_holds_only_the_points_that_were_asked_for(count):
    points, seen = np.arange(8.0)[:, None], []

    def doubled(point):
        jax.debug.callback(lambda value: seen.append(value.item()), point)
        return 2 * point

    assert_allclose(map_first(doubled, jax.numpy.array(points), count, (1,), 4)[:count], 2 * points[:count])
    jax.effects_barrier()
    assert set(seen) == set(range(count))


def test_large_work_is_batched_less(float64):
    y = np.resize(Y, 100_000)
    for states, expected in ((4, 8), (32, 2)):
        target = target_of(zoo.HMM(states), y)
        assert on_both(lambda target=target: target.points_at_once) == [1, expected]


@pytest.mark.slow
def test_batched_starts_match_starts_taken_in_turn(float64):
    target = target_of(zoo.HMM(2), Y)
    points = np.random.default_rng(0).normal(size=(43, target.size))
    assert_close(*on_both(lambda: evaluate(target, points)))


@pytest.mark.slow
def test_batched_chains_make_the_transitions_that_each_makes_alone(float64):
    target, calls = target_of(zoo.HMM(2), Y), []
    metric = Metric(np.zeros(target.size), 0.05 * np.eye(target.size))
    transport, starts = (
        Transport(metric, Warp.none(target.size)),
        np.random.default_rng(0).normal(size=(3, target.size)),
    )

    def histories():
        program, found = Compiled(target, 4, metric), evaluate(target, starts)
        states = zip(*transport.to_sampler(Sample(starts, found.value, found.gradient)), strict=True)
        # Unlike kinds and lengths, so that the chains fall out of step and leave the batch at different times.
        legs = [
            Leg(transport, State(u, np.asarray(potential), gradient, np.log([0.3, 0.2])), seed, kind)
            for seed, ((u, potential, gradient), kind) in enumerate(zip(states, (TREE, TURN, JUMP), strict=True))
        ]
        totals = (6, 35, 70)
        runs = [leg.run(program, n, 0.8, lambda _: None, lambda _: None) for leg, n in zip(legs, totals, strict=True)]
        calls.append(program.at_once)
        for first in range(0, len(runs), program.at_once):
            program.complete(runs[first : first + program.at_once])
        return [leg.history(total) for leg, total in zip(legs, totals, strict=True)]

    for (alone, own_stats), (batched, stats) in zip(*on_both(histories), strict=True):
        assert len(np.unique(alone.points[:, 0])) > 3
        assert_allclose(batched.points, alone.points, rtol=1e-6, atol=1e-6)
        assert_allclose(stats, own_stats, rtol=1e-6, atol=1e-6)
    assert calls == [1, 4]


@pytest.mark.slow
def test_more_chains_than_a_batch_holds_all_draw_from_the_posterior(float64):
    def model(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal(0, 1)), 1), obs=y)

    with parallel_scan.forced_block(8):
        fit = seqppl.fit(model, Y, chains=10, draws=400, progress=False)
    draws, precision = fit.posterior["mean"].values, len(Y) + 1
    assert len(np.unique(draws[:, -1])) == 10
    assert_allclose(draws.mean(1), Y.sum() / precision, atol=0.3 * precision**-0.5)
    assert_allclose(draws.std(), precision**-0.5, rtol=0.06)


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
