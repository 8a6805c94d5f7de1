"""One transition of each kind, against Stan's recursive tree and against the law that it must leave unchanged."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from seqppl.infer.mcmc import integrator
from seqppl.infer.mcmc.integrator import Point
from seqppl.infer.mcmc.jumps import jump
from seqppl.infer.mcmc.trajectory import noise_of, transition

pytestmark = pytest.mark.usefixtures("float64")

COUNT = 4000
TREE, TURN = True, False
SCALES = np.array([0.4, 1.0, 2.5])


def potential(x, scales, funnel):
    """Logistic in each coordinate, and undefined far out. In a funnel the first is the log scale of the others."""
    log_scales = jnp.array([0, 1, 1]) * funnel * x[0]
    standard = x / scales * jnp.exp(-log_scales)
    return jnp.where(
        x[2] < 30 + 1e9 * funnel, (2 * jnp.logaddexp(standard / 2, -standard / 2) + log_scales).sum(), jnp.nan
    )


@jax.jit
def _ours(positions, step_size, kind, noise, scales, funnel):
    slope = jax.value_and_grad(functools.partial(potential, scales=scales, funnel=funnel))

    def one(row):
        position, noise = row
        path, depth = transition(slope, Point(position, noise.momentum, *slope(position)), step_size, kind, noise)
        return path.draw.position, path.steps, depth, path.diverging, path.gradients, path.acceptance_sum

    return jax.lax.map(one, (positions, noise))


def ours(positions, step_size, kind, noise, scales=SCALES, funnel=0.0):
    return jax.device_get(_ours(positions, step_size, kind, noise, scales, funnel))


def noise_for(seed):
    return noise_of(seed, range(COUNT), 3, COUNT)


def energy(q, p):
    return 2 * np.logaddexp(q / SCALES / 2, -q / SCALES / 2).sum() + p @ p / 2 if q[2] < 30 else np.inf


def leapfrog(q, p, time, parts):
    for _ in range(parts):
        p = p - time / parts / 2 * np.tanh(q / SCALES / 2) / SCALES
        q = q + time / parts * p
        p = p - time / parts / 2 * np.tanh(q / SCALES / 2) / SCALES
    return q, p


def least_parts(q, p, time):
    for parts in 2 ** np.arange(integrator.MAX_HALVINGS + 1):
        if abs(energy(*leapfrog(q, p, time, parts)) - energy(q, p)) <= integrator.TOLERANCE:
            break
    return parts


def doubles_back(momenta):
    """Stan's three checks on two subtrees that have been joined."""
    half = len(momenta) // 2
    for part in momenta, momenta[: half + 1], momenta[half - 1 :]:
        inner = part.sum(0) - (part[0] + part[-1]) / 2
        if min(inner @ part[0], inner @ part[-1]) <= 0:
            return True
    return False


def recursive_tree(start, step_size, directions):
    """The steps taken, the depth, whether it diverged, and the chance of drawing each point."""
    steps, diverged = 0, False

    def subtree(point, time, depth):
        nonlocal steps, diverged
        if not depth:
            parts = least_parts(*point, time)
            end = leapfrog(*point, time, parts)
            steps, diverged = steps + 1, energy(*end) - energy(*start) > 1000
            return None if diverged or least_parts(*end, -time) < parts else [end]
        first = subtree(point, time, depth - 1)
        second = first and subtree(first[-1], time, depth - 1)
        return None if not second or doubles_back(np.array(first + second)[:, 1]) else first + second

    path, chances = [start], [1.0]
    for depth, forward in enumerate(directions):
        new = subtree(path[-1] if forward else path[0], step_size if forward else -step_size, depth)
        if new is None:
            break
        old_weights, weights = ([-energy(*point) for point in part] for part in (path, new))
        switch = min(1, np.exp(special.logsumexp(weights) - special.logsumexp(old_weights)))
        old, own = list((1 - switch) * np.array(chances)), list(switch * special.softmax(weights))
        path, chances = (path + new, old + own) if forward else (new[::-1] + path, own[::-1] + old)
        if doubles_back(np.array(path)[:, 1]):
            break
    return (steps, depth + 1, diverged), np.array(path)[:, 0], np.array(chances)


STARTS = {
    "short": ([0.3, -1.0, 2.0], [1.0, 0.4, -0.7], 0.9),
    "long": ([0.1, 0.5, -3.0], [-0.3, 1.1, 1.2], 0.12),
    "turning within a half": ([1.5, 0.1, 0.0], [1.8, 0.2, 0.1], 0.5),
    "with steps that are cut": ([0.5, 0.1, 0.0], [1.8, 0.2, 1.1], 2.2),
    "diverging": ([0.0, 0.0, 27.0], [0.2, 0.1, 2.5], 0.4),
    "at the greatest depth": ([0.0, 0.0, 0.0], [1.0, 1.0, 1.0], 1e-4),
}


@pytest.mark.parametrize("case", [pytest.param(case, marks=[pytest.mark.slow] * ("depth" in case)) for case in STARTS])
def test_from_one_start_each_point_is_as_likely_as_in_the_recursive_tree(case):
    position, momentum, step_size = STARTS[case]
    start, noise = (np.array(position), np.array(momentum)), noise_for(0)
    noise = noise._replace(momentum=np.tile(momentum, (COUNT, 1)), direction=np.tile(noise.direction[2], (COUNT, 1)))
    drawn, *tree, gradients, _ = ours(np.tile(position, (COUNT, 1)), step_size, TREE, noise)
    expected, points, chances = recursive_tree(start, step_size, noise.direction[0] < 0.5)
    assert (np.transpose(tree) == expected).all()
    assert (expected[2], expected[1] == 10) == (case == "diverging", case == "at the greatest depth")
    assert (gradients > tree[0]).all() == (case in ("diverging", "with steps that are cut"))
    distances = np.linalg.norm(drawn[:, None] - points, axis=-1)
    assert distances.min(1).max() < 1e-9
    shares = np.bincount(distances.argmin(1), minlength=len(points)) / COUNT
    assert_allclose(shares.cumsum(), chances.cumsum(), atol=1.95 / COUNT**0.5)


@pytest.mark.parametrize("step_size", [0.35, 1.7])
def test_from_many_starts_the_trees_are_the_recursive_ones(step_size):
    positions, noise = np.random.default_rng(0).logistic(0, SCALES, (COUNT, 3)), noise_for(1)
    found = np.transpose(ours(positions, step_size, TREE, noise)[1:4])
    for row in range(150):
        start = positions[row], noise.momentum[row]
        assert tuple(found[row]) == recursive_tree(start, step_size, noise.direction[row] < 0.5)[0]


@pytest.mark.parametrize(("kind", "step_size"), [(TREE, 0.3), (TREE, 1.3), (TREE, 3.0), (TURN, 0.7)])
def test_transitions_keep_exact_draws_exact(kind, step_size):
    scales = SCALES if kind == TREE else np.array([0.3, 0.55, 0.7])
    positions = start = np.random.default_rng(0).logistic(0, scales, (COUNT, 3))
    for seed in range(10):
        positions = ours(positions, step_size, kind, noise_for(seed), scales)[0]
    assert abs(np.corrcoef(start[:, 2], positions[:, 2])[0, 1]) < 0.3
    for column in (positions / scales).T:
        assert stats.kstest(column, "logistic").pvalue > 1e-3
        assert stats.binomtest((abs(column) > np.log(99)).sum(), COUNT, 0.02).pvalue > 1e-3


@pytest.mark.slow
def test_steps_that_are_cut_reach_the_neck_of_a_funnel_as_often_as_they_should():
    scales, positions = np.array([0.5, 1, 1]), np.zeros((COUNT, 3))
    for seed in range(60):
        positions, steps, _, _, gradients, _ = ours(positions, 0.5, TREE, noise_for(seed), scales, 1.0)
    assert (gradients > steps).mean() > 0.05
    # There the posterior is a fifth as wide as a step, and whole steps would hardly enter.
    assert stats.binomtest((positions[:, 0] < -2.3).sum(), COUNT, special.expit(-4.6)).pvalue > 1e-3
    for column in positions[:, 0] / 0.5, positions[:, 1] / np.exp(positions[:, 0]):
        assert stats.kstest(column, "logistic").pvalue > 1e-3


def test_a_chain_of_jumps_has_the_tails_of_its_target():
    # Skewed, off the centre, and undefined on one side.
    law, count = stats.gamma(12, -3.3, 0.29), 200_000

    def potentials(points):
        return np.where(points[:, 0] > -3.3, -law.logpdf(points).sum(1), np.nan)

    start = np.zeros(2)
    points, found, accepted = jump(
        potentials, start, potentials(start[None])[0], noise_of(0, range(count), 2, count), count
    )
    assert_allclose(found, potentials(points))
    assert np.diff(found).astype(bool).mean() == pytest.approx(accepted.mean(), abs=0.005)
    for share in 0.005, 0.05, 0.5:
        assert_allclose(
            [(points < law.ppf(share)).mean(), (points > law.isf(share)).mean()], share, atol=0.008 * share**0.5
        )


def test_a_transition_gets_the_same_numbers_in_any_block():
    for whole, part in zip(noise_of(5, range(9), 4, 16), noise_of(5, range(6, 9), 4, 16), strict=True):
        assert_array_equal(whole[6:9], part[:3])
        assert len(np.unique(whole[:9])) == whole[:9].size
