"""What the tests of the kernels and of the distributions share."""

from functools import partial

import jax
import numpy as np
from numpy.testing import assert_allclose

# These programs run once on tiny inputs, so optimising them would be most of their cost.
OPTIONS = {"xla_backend_optimization_level": 0}
if jax.__version_info__ < (0, 11):
    OPTIONS["xla_cpu_use_fusion_emitters"] = False
quick_jit = partial(jax.jit, compiler_options=OPTIONS)


def assert_close(got, expected, tolerance=1e-10):
    """Compare two trees of arrays. NaN equals nothing."""
    for mine, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert_allclose(mine, theirs, rtol=tolerance, atol=tolerance, equal_nan=False)


def assert_mean(draws, expected):
    """The mean over the first axis is within five standard errors of what is expected."""
    draws = np.asarray(draws, float)
    error = np.abs(draws.mean(0) - expected)
    np.testing.assert_array_less(error, 5 * draws.std(0) / np.sqrt(len(draws)) + 1e-9)
    assert np.isfinite(error).all()


def products(left, right):
    return left[..., :, None] * right[..., None, :]


def stack(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def keys(count):
    return jax.random.split(jax.random.key(0), count)
