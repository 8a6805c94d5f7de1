"""The random numbers and the resamplers under the particle filter."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from seqppl.kernels.particle import RESAMPLERS, noise, standard_normal

pytestmark = pytest.mark.usefixtures("float64")


def test_noise_is_normal_and_independent():
    keys = jax.random.split(jax.random.key(0), 500)
    draws = np.asarray(jax.jit(jax.vmap(lambda key: standard_normal(key, (1000, 2), jnp.float64)))(keys))
    assert stats.kstest(draws.ravel(), "norm").pvalue > 1e-3
    assert stats.binomtest(int((abs(draws) > 3.5).sum()), draws.size, 2 * stats.norm.sf(3.5)).pvalue > 1e-3
    for values in (draws, draws**2):
        for axis in range(3):
            first, second = np.delete(values, 0, axis).ravel(), np.delete(values, -1, axis).ravel()
            assert abs(np.corrcoef(first, second)[0, 1]) < 4 / np.sqrt(first.size)


def test_noise_is_computed_to_double_precision():
    extremes = jax.jit(noise._open_uniform)(np.array([0, 2**64 - 1], np.uint64))
    np.testing.assert_array_equal(extremes, [2.0**-52, 1 - 2.0**-52])
    x = np.concatenate([extremes, np.geomspace(1e-15, 0.999, 5000)])
    np.testing.assert_allclose(jax.jit(noise._log)(x), np.log(x), rtol=2e-15)
    angles = np.linspace(-np.pi / 2, np.pi / 2, 1000)
    np.testing.assert_allclose(noise._odd_series(noise._SINE_SERIES, angles), np.sin(angles), rtol=2e-15)


@pytest.mark.parametrize("name", RESAMPLERS)
def test_copies_are_proportional_to_weights(name):
    weights, repeats = np.array([0, 3.1, 0.2, 0, 1.4, 0.05, 2.0, 0]), 20_000
    keys = jax.random.split(jax.random.key(1), repeats)
    ancestors = np.asarray(jax.jit(jax.vmap(RESAMPLERS[name], (0, None)))(keys, weights))
    copies = (ancestors[..., None] == np.arange(len(weights))).sum(1)
    expected = len(weights) * weights / weights.sum()
    assert (copies.sum(1) == len(weights)).all()
    assert (abs(copies.mean(0) - expected) <= 4 * copies.std(0) / np.sqrt(repeats)).all()
    # How far a count strays is what tells the three apart.
    assert min(np.ceil(abs(copies - expected).max()), 3) == {"systematic": 1, "stratified": 2, "multinomial": 3}[name]
