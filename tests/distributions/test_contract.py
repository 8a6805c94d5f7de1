"""What every distribution must do, checked on one table of them.

A row builds its distribution from one array `a`, which moves all the parameters at once. Its axes become
batch axes, or the time axis if `mark` is `TimeVarying`.
"""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from kernels.helpers import assert_close, assert_mean, products, quick_jit
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtr

from seqppl.distributions import Autoregressive, HiddenMarkov, LinearGaussian, MarkovChain, TimeVarying

pytestmark = pytest.mark.usefixtures("float64")

STEPS, DRAWS = 6, 5000
A = np.float64(0.3)
KEY = jax.random.key(0)


def moving(a, *shape, seed=0):
    base, slope = np.random.default_rng(seed).normal(size=(2, *shape)).astype(a.dtype)
    return base + a.reshape(a.shape + (1,) * len(shape)) * slope / 2


def positive(a, *shape):
    return jnp.exp(moving(a, *shape, seed=1) / 2)


def simplex(a, *shape):
    return jax.nn.softmax(moving(a, *shape, seed=2))


def covariance(a, *shape, seed=3):
    root = moving(a, *shape, shape[-1] + 2, seed=seed)
    return root @ root.mT


def markov(order):
    def build(a, mark, **layout):
        return MarkovChain(mark(simplex(a, 3**order)), mark(simplex(a, 3**order, 3)), order=order, **layout)

    return build


def autoregressive(start):
    def build(a, mark, **layout):
        parameters = jnp.stack([0.4 + a / 2, -a], -1), moving(a), positive(a)
        return Autoregressive(*map(mark, parameters), offset=mark(a), start=start, **layout)

    return build


def hidden(emission):
    def build(a, mark, **layout):
        return HiddenMarkov(*map(mark, (simplex(a, 2), simplex(a, 2, 2), emission(a))), **layout)

    return build


def linear_gaussian(a, mark, **layout):
    state = moving(a, 2), covariance(a, 2), moving(a, 2, 2, seed=4) / 2, covariance(a, 2, seed=5)
    output = moving(a, 2, 2, seed=6), covariance(a, 2, seed=7)
    offsets = {"transition_offset": mark(positive(a, 2)), "observation_offset": mark(simplex(a, 2))}
    return LinearGaussian(*map(mark, state + output), **offsets, **layout)


def mixture(a):
    components = dist.Normal(5 * moving(a, 2, 3, 2), positive(a, 2, 3, 2)).to_event(1)
    return dist.MixtureSameFamily(dist.Categorical(simplex(a, 2, 3)), components)


TABLE = {
    "chain": markov(1),
    "second-order chain": markov(2),
    "stationary AR": autoregressive("stationary"),
    "conditional AR": autoregressive("conditional"),
    "normal": hidden(lambda a: dist.Normal(moving(a, 2), positive(a, 2))),
    "poisson": hidden(lambda a: dist.Poisson(3 * positive(a, 2))),
    "categorical": hidden(lambda a: dist.Categorical(simplex(a, 2, 3))),
    "gamma": hidden(lambda a: dist.Gamma(2 + positive(a, 2), jnp.exp(moving(a, 2)))),
    "independent": hidden(lambda a: dist.Normal(moving(a, 2, 2), positive(a, 2, 2)).to_event(1)),
    "multivariate": hidden(lambda a: dist.MultivariateNormal(moving(a, 2, 2), covariance(a, 2, 2))),
    "mixture": hidden(mixture),
    "linear Gaussian": linear_gaussian,
}
every_row = pytest.mark.parametrize("name", TABLE)
# For what does not depend on the family of the emission.
CLASSES = ["second-order chain", "stationary AR", "independent", "linear Gaussian"]
every_class = pytest.mark.parametrize("name", CLASSES)


def build(name, a, mark=lambda value: value, length=STEPS, **layout):
    return TABLE[name](jnp.asarray(a), mark, length=length, **layout)


@cache
def samples(name):
    return np.asarray(quick_jit(lambda a: build(name, a).sample(KEY, (DRAWS,)))(A), float)


def with_gaps(y):
    """Sequences along the first axis, without step 3 and one entry of step 4."""
    y = y.copy()
    y[:, 3] = np.nan
    if y.ndim == 3:
        y[:, 4, 0] = np.nan
    return y


def example(name):
    return with_gaps(samples(name)[:1])[0]


def keeping(y, kept):
    return np.where(kept.reshape(kept.shape + (1,) * (y.ndim - 1)), y, np.nan)


@cache
def batched_log_prob(name):
    return quick_jit(lambda a, y: build(name, a).log_prob(y))


def log_prob(name, a, sequences):
    """One compiled program serves every row's checks, so its batch is filled up by repetition."""
    batch = np.resize(sequences, samples(name).shape)
    return np.asarray(batched_log_prob(name)(np.float64(a), batch))[: len(sequences)]


@every_row
def test_samples_have_the_density_of_log_prob(name):
    for y in (samples(name), with_gaps(samples(name))):
        low, middle, high = (log_prob(name, A + step, y) for step in (-1e-4, 0, 1e-4))
        # The score has mean zero, and its variance is the mean curvature.
        score, curvature = (high - low) / 2e-4, (high - 2 * middle + low) / 1e-8
        assert score.std() > 0.1
        assert_mean(score, 0)
        assert_mean(score**2 + curvature, 0)


@every_row
def test_gradient_and_hessian_match_differences(name):
    y = example(name)

    def twice(a, y):
        gradient = jax.grad(lambda a: build(name, a).log_prob(y))
        return jax.jacfwd(lambda a: (gradient(a),) * 2, has_aux=True)(a)

    hessian, gradient = quick_jit(twice)(A, y)
    low, middle, high = (log_prob(name, A + step, y[None])[0] for step in (-1e-4, 0, 1e-4))
    assert_close(gradient, (high - low) / 2e-4, 1e-6)
    assert_close(hessian, (high - 2 * middle + low) / 1e-8, 1e-5)


@every_row
def test_pointwise_terms_are_ratios_of_likelihoods(name):
    def pointwise(a, y):
        return build(name, a).one_step(y), build(name, a).leave_one_out(y)

    pointwise, time = quick_jit(pointwise), np.arange(STEPS)
    for y in (samples(name)[0], example(name)):
        one_step, left_out = map(np.asarray, pointwise(A, y))
        scored = ~np.isnan(y).reshape(STEPS, -1).all(1) & (time >= (2 if name == "conditional AR" else 0))
        assert_array_equal([~np.isnan(one_step), ~np.isnan(left_out)], [scored] * 2)
        so_far = log_prob(name, A, keeping(y, time <= time[:, None]))
        others = log_prob(name, A, keeping(y, time != time[:, None]))
        assert_close(np.nancumsum(one_step), so_far)
        assert_close(left_out[scored], (so_far[-1] - others)[scored])


@every_row
def test_imputations_residuals_and_fitted_moments_are_calibrated(name):
    def run(a, y):
        model = build(name, a)
        fitted = None if "chain" in name or name == "categorical" else model.fitted_moments(y)
        return model.impute(jax.random.key(1), y), model.residual_bounds(y), fitted

    whole, y = samples(name), with_gaps(samples(name))
    filled, bounds, fitted = jax.device_get(quick_jit(run)(A, y))
    seen = ~np.isnan(y[0])
    assert_array_equal(filled[:, seen], y[:, seen])
    # Drawing part of a sample again, given the rest, leaves its distribution as it was.
    before, after = (np.c_[np.ones(DRAWS), x.reshape(DRAWS, -1)] for x in (whole, filled))
    assert_mean(products(after, after) - products(before, before), 0)

    if fitted is not None:
        assert_mean(fitted[0] - whole, 0)
        assert_mean(fitted[1] + fitted[0] ** 2 - whole**2, 0)

    seen[:2] &= name != "conditional AR"
    low, high = (ndtr(bound) for bound in bounds)
    assert_array_equal(~np.isnan(low[0]), seen)
    uniform = np.random.default_rng(0).uniform(size=low.shape) * (high - low) + low
    assert_mean(uniform[:, seen, None] < [0.1, 0.5, 0.9], [0.1, 0.5, 0.9])


@every_row
def test_shapes_and_dtypes(name):
    event_shape = samples(name).shape[1:]

    def run(a):
        model = build(name, a)
        assert model.batch_shape == (3,)
        assert model.event_shape == event_shape
        y = model.sample(KEY, (2,))
        assert y.shape == model.shape((2,))
        assert jnp.issubdtype(y.dtype, jnp.integer) == model.support.is_discrete
        assert model.support(y).shape == (2, 3)
        assert jax.tree.map(lambda leaf: leaf, model.support) == model.support
        y = y.astype(a.dtype)
        return model.log_prob(y), model.smooth(y), model.forecast(KEY, y, 4)

    value, smoothed, future = jax.eval_shape(run, np.zeros(3, np.float32))
    assert value.dtype == smoothed[0].dtype == np.float32
    assert value.shape == smoothed.log_likelihood.shape == (2, 3)
    assert smoothed[0].shape[:3] == (2, 3, STEPS)
    assert future.shape == (2, 3, 4, *event_shape[1:])


@every_class
def test_single_precision_stays_single_and_agrees(name):
    def run(a, y):
        return jax.value_and_grad(lambda a: build(name, a).log_prob(y))(a)

    y = example(name)
    value, gradient = quick_jit(run)(np.float32(A), y.astype(np.float32))
    assert value.dtype == gradient.dtype == np.float32
    low, middle, high = (log_prob(name, A + step, y[None])[0] for step in (-1e-4, 0, 1e-4))
    assert_close([value, gradient], [middle, (high - low) / 2e-4], 1e-4)


@every_class
def test_batches_vmap_plates_and_pytrees_agree(name):
    a, y = np.array([0.1, A]), with_gaps(samples(name)[:2])

    def run(a, y):
        def model():
            with numpyro.plate("sequences", 2):
                numpyro.sample("y", build(name, a[1]), obs=y)

        plated = numpyro.handlers.trace(model).get_trace()["y"]["fn"]
        assert plated.batch_shape == (2,) and type(plated) is type(build(name, a))
        leaves, tree = jax.tree.flatten(build(name, a))
        mapped = jax.vmap(lambda a, y: build(name, a).log_prob(y))(a, y)
        return tree.unflatten(leaves).log_prob(y), mapped, plated.log_prob(y), plated.support(y)

    batched, mapped, plated, supported = quick_jit(run)(a, y)
    expected = np.array([log_prob(name, a[n], y)[n] for n in range(2)])
    assert_close([batched, mapped, plated], [expected, expected, log_prob(name, A, y)])
    assert_array_equal(supported, True)


@pytest.mark.parametrize("name", [*CLASSES, "chain", "conditional AR"])
def test_sequences_end_to_end_may_each_have_their_own_parameters(name):
    first, time = np.arange(STEPS) < 5, np.arange(5 + STEPS)
    joined = quick_jit(lambda a, y: build(name, a, TimeVarying, length=len(time), starts=time == 5).log_prob(y))
    for y in (samples(name)[:2], with_gaps(samples(name)[:2])):
        expected = log_prob(name, 0.1, keeping(y[0], first)[None]) + log_prob(name, A, y[1:])
        assert_close(joined(np.where(time < 5, 0.1, A), np.concatenate([y[0, :5], y[1]])), expected[0])


@every_class
def test_advancing_and_predicting_continue_the_filter(name):
    def run(a, y):
        whole, head, step = (build(name, a, length=length) for length in (STEPS, 3, 1))
        state, moved = head.last_state(y[:, :3]), []
        for t in (3, 4):
            state, now = step.advance(state, y[:, t : t + 1])
            moved.append(now)
        return whole.filter(y), whole.one_step(y), moved, head.predict(y[:, :3], 3)

    results = quick_jit(run)(np.array([0.1, A]), with_gaps(samples(name)[:2]))
    filtered, one_step, moved, predicted = jax.device_get(results)
    for t, now in zip((3, 4), moved, strict=True):
        assert_close(now[:-1], [x[:, t : t + 1] for x in filtered[:-1]])
        assert_allclose(now.log_likelihood, np.nan_to_num(one_step[:, t]), atol=1e-10)
    assert_close([x[:, 0] for x in predicted[:-1]], [x[:, 3] for x in filtered[:-1]])


@every_class
def test_forecasts_continue_a_sample(name):
    whole = samples(name)
    future = quick_jit(lambda a, y: build(name, a, length=4).forecast(jax.random.key(1), y, 2))(A, whole[:, :4])
    before, after = (np.c_[np.ones(DRAWS), x.reshape(DRAWS, -1)] for x in (whole, np.hstack([whole[:, :4], future])))
    assert_mean(products(after, after) - products(before, before), 0)


@pytest.mark.parametrize("name", ["second-order chain", "normal", "linear Gaussian"])
def test_the_objective_of_em_has_the_gradient_of_the_likelihood(name):
    def slope(a, y):
        expectations = build(name, a).expectations(y)
        return jax.grad(lambda a: build(name, a).expected_log_joint(expectations, y))(a)

    y = with_gaps(samples(name)[:2])
    low, high = (log_prob(name, A + step, y).sum() for step in (-1e-4, 1e-4))
    assert_close(quick_jit(slope)(A, y), (high - low) / 2e-4, 1e-6)
