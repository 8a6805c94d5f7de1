"""One NUTS transition, against NumPyro's tree and against the law that it must leave unchanged."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from numpyro.infer import hmc_util
from scipy import stats

from seqppl.infer.mcmc.trajectory import Point, build_tree, noise_of

pytestmark = pytest.mark.usefixtures("float64")

SCALES = np.array([0.4, 1.0, 2.5])


def potential(x):
    """Logistic in each coordinate, and undefined far out."""
    return jnp.where(x[2] < 30, 2 * jnp.logaddexp(x / SCALES / 2, -x / SCALES / 2).sum(), jnp.nan)


slope = jax.value_and_grad(potential)


@jax.jit
def ours(positions, step_size, noise):
    def one(row):
        position, noise = row
        path, depth = build_tree(slope, Point(position, noise.momentum, *slope(position)), step_size, noise)
        return path.draw.position, path.draw.energy, path.acceptance_sum, path.steps, depth, path.diverging

    return jax.lax.map(one, (positions, noise))


@jax.jit
def numpyros(position, momentum, step_size, keys):
    def kinetic(_, momentum):
        return momentum @ momentum / 2

    def one(key):
        start = hmc_util.IntegratorState(position, momentum, *slope(position))
        leapfrog = hmc_util.velocity_verlet(potential, kinetic)[1]
        tree = hmc_util.build_tree(leapfrog, kinetic, start, jnp.ones(3), step_size, key)
        drawn = tree.z_proposal, tree.z_proposal_energy
        return *drawn, tree.sum_accept_probs, tree.num_proposals, tree.depth, tree.diverging

    return jax.lax.map(one, keys)


COUNT = 4000
TREE = ["acceptance_sum", "steps", "depth", "diverging"]
STARTS = {
    "short": ([0.3, -1.0, 2.0], [1.0, 0.4, -0.7], 0.9),
    "long": ([0.1, 0.5, -3.0], [-0.3, 1.1, 1.2], 0.12),
    "turning within a half": ([1.5, 0.1, 0.0], [1.8, 0.2, 0.1], 0.5),
    "diverging": ([0.0, 0.0, 27.0], [0.2, 0.1, 2.5], 0.4),
    "at the greatest depth": ([0.0, 0.0, 0.0], [1.0, 1.0, 1.0], 1e-4),
}


@pytest.mark.parametrize("case", STARTS)
def test_from_one_start_the_outcomes_are_as_likely_as_numpyros(case):
    position, momentum, step_size = map(np.array, STARTS[case])
    noise = noise_of(0, range(COUNT), 3, COUNT)._replace(momentum=np.tile(momentum, (COUNT, 1)))
    results = (
        ours(np.tile(position, (COUNT, 1)), step_size, noise),
        numpyros(position, momentum, step_size, jax.random.split(jax.random.key(0), COUNT)),
    )
    table = pd.DataFrame(
        np.vstack([np.column_stack(result) for result in results]).round(7), columns=[*"xyz", "energy", *TREE]
    )
    assert table["diverging"].any() == (case == "diverging")
    assert (table["depth"] == 10).all() == (case == "at the greatest depth")
    for _, column in table.items():
        assert stats.ks_2samp(column[:COUNT], column[COUNT:], method="asymp").pvalue > 1e-3
    if case != "at the greatest depth":
        # The same trees arise, to the digit.
        common = table[:COUNT].value_counts(TREE).loc[lambda counts: counts > 20].index
        assert len(common) > 0
        assert set(common) <= set(table[COUNT:].value_counts(TREE).index)


@pytest.mark.parametrize("step_size", [0.3, 1.3])
def test_transitions_keep_exact_draws_exact(step_size):
    start = np.random.default_rng(0).logistic(0, SCALES, (COUNT, 3))
    positions = start
    for seed in range(5):
        positions = np.asarray(ours(positions, np.array(step_size), noise_of(seed, range(COUNT), 3, COUNT))[0])
    assert abs(np.corrcoef(start[:, 2], positions[:, 2])[0, 1]) < 0.3
    for column in (positions / SCALES).T:
        assert stats.kstest(column, "logistic").pvalue > 1e-3


def test_a_transition_gets_the_same_numbers_in_any_block():
    for whole, part in zip(noise_of(5, range(9), 4, 16), noise_of(5, range(6, 9), 4, 16), strict=True):
        assert_array_equal(whole[6:9], part[:3])
        assert len(np.unique(whole[:9])) == whole[:9].size
