"""Loops that run as one kernel give what `lax.scan` gives, however they are transformed."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax import lax
from kernels.helpers import assert_close
from scipy.stats import poisson

from seqppl.distributions.emission import log_density
from seqppl.kernels import loops

pytestmark = pytest.mark.usefixtures("float64")


def recursion(scan, matrix, inputs, reverse=False):
    def step(x, now):
        x = (x[:, None] * matrix).sum(0) + now
        return x, (x, x.sum())

    return scan(step, inputs[0], inputs, reverse=reverse)


def marks(function, *arguments):
    return jax.jit(function).lower(*arguments).as_text().count("xla_cpu_small_call")


@pytest.mark.parametrize("reverse", [False, True])
def test_a_long_loop_of_prime_length_and_its_gradient_match(reverse):
    rng = np.random.default_rng(0)
    matrix, inputs = rng.normal(0, 0.2, (8, 8)), rng.normal(size=(4001, 8))

    def run(scan):
        def total(*arguments):
            results = recursion(scan, *arguments, reverse)
            return results[0].sum() + results[1][1].std(), results

        return jax.jit(jax.value_and_grad(total, (0, 1), has_aux=True))(matrix, inputs)

    assert_close(run(loops.scan), run(lax.scan))


@pytest.mark.skipif(not loops._TRIED, reason="This version of JAX goes without the mark.")
def test_a_loop_is_marked_only_while_its_body_is_small():
    matrix, inputs = np.eye(8) / 2, np.ones((100, 5, 8))
    batched = jax.vmap(partial(recursion, loops.scan), (None, 0))
    assert marks(partial(recursion, loops.scan), matrix, inputs[0]) == marks(batched, matrix, inputs[:3]) == 1
    assert marks(batched, matrix, inputs) == 0
    assert marks(lambda x: loops.scan(lambda x, _: (jnp.sort(x), None), x, length=3), inputs[0, 0]) == 0


def test_an_argument_that_compiling_makes_needless_does_no_harm():
    def run(x):
        zeros = jnp.zeros((53, 53), int) + 0 * x.astype(int)[0]
        return loops.scan(lambda total, now: (total + now + (0 * zeros).sum(), None), 0.0, x)[0]

    assert jax.jit(run)(np.arange(5.0)) == 10


def test_many_poisson_columns_match_scipy_inside_and_outside_the_table():
    rng = np.random.default_rng(0)
    rate, y = rng.gamma(2, 2, (3, 5)), np.where(rng.random((9, 5)) < 0.2, np.nan, rng.poisson(4, (9, 5)))

    def table(rate, y):
        return log_density(dist.Poisson(rate, validate_args=False).to_event(1), y[:, None], False)

    run = jax.jit(lambda rate, y: (table(rate, y), jax.grad(lambda rate: table(rate, y)[1:].sum())(rate)))
    for first, scale in ((4095, 1), (4096, 1), (2.5, 1), (-1, 1), (3, 1e4)):
        y[0, 0] = first
        value, gradient = run(scale * rate, y)
        assert_close(value, np.nansum(poisson.logpmf(y[:, None], scale * rate), -1))
        assert_close(gradient, np.nansum(y[1:, None] / (scale * rate) - 1, 0))
