"""What every distribution must do, checked on one table of them.

A row builds its distribution from one array `a`, which moves all the parameters at once. Its axes become
batch axes, or the time axis if `mark` is `TimeVarying`.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from distributions.arch import ARCH
from kernels.helpers import assert_close, assert_mean, products, quick_jit
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtr

from seqppl import distributions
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


def arma(a, mark, **layout):
    parameters = (0.4 + a / 2)[..., None], jnp.stack([-a, a / 2], -1), positive(a)
    return distributions.IntegratedARMA(*map(mark, parameters), offset=mark(a), **layout)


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


def labelled(a, mark, length):
    known = np.where(np.arange(length) == 0, 1, -1)
    emission = dist.Normal(moving(a, 2), positive(a, 2))
    return distributions.LabelledHiddenMarkov(simplex(a, 2), simplex(a, 2, 2), emission, known, length=length)


def vector_autoregressive(a, mark, **layout):
    parameters = moving(a, 1, 2, 2) / 2, moving(a, 2), covariance(a, 2)
    return distributions.VectorAutoregressive(*parameters, offset=positive(a, 2), **layout)


def switching(a, mark, **layout):
    parameters = simplex(a, 2), simplex(a, 2, 2), moving(a, 2, 1) / 2, moving(a, 2, seed=4), positive(a, 2)
    return distributions.SwitchingAutoregressive(*parameters, **layout)


def switching_vector(a, mark, **layout):
    regimes = moving(a, 2, 1, 2, 2) / 2, moving(a, 2, 2, seed=4), covariance(a, 2, 2)
    return distributions.SwitchingVectorAutoregressive(simplex(a, 2), simplex(a, 2, 2), *regimes, **layout)


def semi_markov(a, mark, **layout):
    emission, stay = dist.Normal(moving(a, 2), positive(a, 2)), (2 * jnp.exp(moving(a, 2, seed=4)), positive(a, 2))
    swap = 1 - np.eye(2, dtype=a.dtype)
    return distributions.HiddenSemiMarkov(simplex(a, 2), swap, emission, *stay, equilibrium=True, **layout)


def diffuse(a, mark, **layout):
    one, noise = np.ones((1, 1), a.dtype), positive(a, 2, 1, 1)
    parameters = 0 * one[0], 1e8 * one, one, noise[..., 0, :, :], one, noise[..., 1, :, :]
    return distributions.DiffuseLinearGaussian(*parameters, **layout)


def linear_chain(a, mark, length):
    return distributions.LinearChain(moving(a, length, 3), moving(a, 3, 3, seed=4))


def network(a, inputs, outputs):
    body = distributions.Body("rnn", 2)
    return body, *(moving(a, *shape) / 2 for shape in [(inputs, 2), (body.size,), (outputs, 2), (outputs,)])


def neural_categorical(a, mark, **layout):
    return distributions.NeuralCategorical(*network(a, 3, 3), initial=simplex(a, 3), **layout)


def neural_gaussian(a, mark, **layout):
    scalars = dict.fromkeys(("centre", "persistence", "initial_mean"), a)
    scales = dict.fromkeys(("unit", "noise", "initial_sd"), positive(a))
    return distributions.NeuralGaussian(*network(a, 3, 2), **scalars, **scales, **layout)


def particles(a, mark, **layout):
    return distributions.StateSpace.of(build("normal", a, mark, **layout), 100).keyed(KEY)


def columns(a):
    return distributions.Columns([dist.Normal(moving(a, 2), positive(a, 2)), dist.Poisson(3 * positive(a, 2))])


def rounded(a):
    return distributions.Rounded(dist.Normal(moving(a, 2), positive(a, 2)), 1)


def irregular(a, length):
    return np.cumsum(np.resize([0.0, 0.4, 1.3, 0.1, 0.7], length)).astype(a.dtype)


def continuous_chain(a, mark, length, **layout):
    return distributions.ContinuousTimeChain(mark(positive(a, 3, 3)), irregular(a, length), **layout)


def continuous_hidden(a, mark, length, **layout):
    parameters = simplex(a, 2), positive(a, 2, 2), dist.Normal(moving(a, 2), positive(a, 2))
    return distributions.ContinuousTimeHiddenMarkov(*map(mark, parameters), irregular(a, length), **layout)


def ornstein_uhlenbeck(a, mark, length, **layout):
    parameters = moving(a, 2), positive(a), 1 + a, 0.3 + a
    return distributions.OrnsteinUhlenbeckProcess(*map(mark, parameters), irregular(a, length), **layout)


def counts(a, mark, **layout):
    state = (
        moving(a, 1) / 2,
        positive(a, 1, 1) / 4,
        (0.4 + a)[..., None, None],
        positive(a, 1, 1) / 8,
        1 + 0 * a[..., None],
    )
    return distributions.DynamicGLM(*map(mark, state), "poisson", observation_offset=mark(a), **layout)


class Row(NamedTuple):
    build: Callable
    given: int = 0  # how many first steps are not scored
    bridges: bool = True  # whether it integrates over a gap between observed values; if not, gaps come last
    exact_twin: str | None = None  # for a stochastic likelihood: the row whose density it estimates
    slow: bool = False
    exact_filter: bool = True


TABLE = {
    "chain": Row(markov(1)),
    "second-order chain": Row(markov(2)),
    "stationary AR": Row(autoregressive("stationary")),
    "conditional AR": Row(autoregressive("conditional"), given=2),
    "normal": Row(hidden(lambda a: dist.Normal(moving(a, 2), positive(a, 2)))),
    "poisson": Row(hidden(lambda a: dist.Poisson(3 * positive(a, 2)))),
    "categorical": Row(hidden(lambda a: dist.Categorical(simplex(a, 2, 3)))),
    "gamma": Row(hidden(lambda a: dist.Gamma(2 + positive(a, 2), jnp.exp(moving(a, 2))))),
    "independent": Row(hidden(lambda a: dist.Normal(moving(a, 2, 2), positive(a, 2, 2)).to_event(1))),
    "multivariate": Row(hidden(lambda a: dist.MultivariateNormal(moving(a, 2, 2), covariance(a, 2, 2)))),
    "mixture": Row(hidden(mixture)),
    "linear Gaussian": Row(linear_gaussian),
    "a user's ARCH": Row(lambda a, mark, **layout: ARCH(positive(a), a, **layout), given=1, bridges=False),
    "columns": Row(hidden(columns), slow=True),
    "rounded": Row(hidden(rounded), slow=True),
    "labelled": Row(labelled, slow=True),
    "VAR": Row(vector_autoregressive, given=1, slow=True),
    "switching AR": Row(switching, given=1, slow=True),
    "switching VAR": Row(switching_vector, given=1, slow=True),
    "semi-Markov": Row(semi_markov, slow=True),
    "diffuse": Row(diffuse, given=1, slow=True),
    "ARMA": Row(arma, slow=True),
    "linear chain": Row(linear_chain, slow=True),
    "neural categorical": Row(neural_categorical, bridges=False, slow=True),
    "neural Gaussian": Row(neural_gaussian, bridges=False, slow=True),
    "continuous-time chain": Row(continuous_chain, given=1, slow=True),
    "continuous-time HMM": Row(continuous_hidden, slow=True),
    "Ornstein-Uhlenbeck": Row(ornstein_uhlenbeck, slow=True),
    "counts": Row(counts, slow=True, exact_filter=False),
    "particles": Row(particles, exact_twin="normal", slow=True),
}


def rows(kept):
    """A row's tests share compiled programs, so they run in one process."""
    cases = [
        pytest.param(name, marks=[pytest.mark.xdist_group(f"contract {name}"), *[pytest.mark.slow] * row.slow])
        for name, row in TABLE.items()
        if kept(row)
    ]
    return pytest.mark.parametrize("name", cases)


every_row = rows(lambda row: True)
every_exact_row = rows(lambda row: not row.exact_twin)
# For what does not depend on the family of the emission.
CLASSES = ["second-order chain", "stationary AR", "independent", "linear Gaussian"]
every_class = pytest.mark.parametrize("name", CLASSES)


def build(name, a, mark=lambda value: value, length=STEPS, **layout):
    return TABLE[name].build(jnp.asarray(a), mark, length=length, **layout)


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


def incomplete(name):
    return with_gaps(samples(name)) if TABLE[name].bridges else np.where(np.arange(STEPS) < 4, samples(name), np.nan)


def example(name):
    return incomplete(name)[0]


def keeping(y, kept):
    return np.where(kept.reshape(kept.shape + (1,) * (y.ndim - 1)), y, np.nan)


def density(model, y):
    """That of `y` given any known states, as samples and scores take them."""
    return model.log_prob(y) - (0 if model.known is None else model.log_prob(np.full(model.event_shape, np.nan)))


@cache
def batched_log_prob(name):
    twin = TABLE[name].exact_twin
    return batched_log_prob(twin) if twin else quick_jit(lambda a, y: density(build(name, a), y))


def log_prob(name, a, sequences):
    """One compiled program serves every row's checks, so its batch is filled up by repetition."""
    batch = np.resize(sequences, samples(name).shape)
    return np.asarray(batched_log_prob(name)(np.float64(a), batch))[: len(sequences)]


def test_the_table_has_every_exported_distribution():
    found = set()

    def note(name, a):
        model = build(name, a)
        found.update({type(model), type(model.emission) if model.provides("emission") else None})

    for name in TABLE:
        jax.eval_shape(lambda a, name=name: note(name, a), A)
    exported = {getattr(distributions, name) for name in distributions.__all__}
    classes = {one for one in exported if isinstance(one, type) and issubclass(one, dist.Distribution)}
    bases = "SequenceDistribution", "DiscreteLatent", "GaussianLatent", "NeuralAutoregressive"
    # A fit sees a StateSpace through its keyed view.
    names = {one.__name__.removeprefix("Keyed") for one in found - {None}}
    assert {one.__name__ for one in classes} - names == set(bases)


@every_row
def test_samples_have_the_density_of_log_prob(name):
    for y in (samples(name), incomplete(name)):
        low, middle, high = (log_prob(name, A + step, y) for step in (-1e-4, 0, 1e-4))
        # The score has mean zero, and its variance is the mean curvature.
        score, curvature = (high - low) / 2e-4, (high - 2 * middle + low) / 1e-8
        assert score.std() > 0.1
        assert_mean(score, 0)
        assert_mean(score**2 + curvature, 0)


@every_exact_row
@pytest.mark.slow
def test_gradient_and_hessian_match_differences(name):
    y = example(name)

    def twice(a, y):
        gradient = jax.grad(lambda a: density(build(name, a), y))
        return jax.jacfwd(lambda a: (gradient(a),) * 2, has_aux=True)(a)

    hessian, gradient = quick_jit(twice)(A, y)
    # Five points allow a step long enough for the rounding of a diffuse start.
    values = np.array([log_prob(name, A + step / 100, y[None])[0] for step in range(-2, 3)])
    assert_close(gradient, values @ [1, -8, 0, 8, -1] / 12e-2, 1e-6)
    assert_close(hessian, values @ [-1, 16, -30, 16, -1] / 12e-4, 1e-5)


@rows(lambda row: row.exact_filter and not row.exact_twin)
def test_pointwise_terms_are_ratios_of_likelihoods(name):
    def pointwise(a, y):
        model = build(name, a)
        return model.one_step(y), model.leave_one_out(y) if model.provides("leave_one_out") else None

    pointwise, time = quick_jit(pointwise), np.arange(STEPS)
    for y in (samples(name)[0], example(name)):
        one_step, left_out = jax.device_get(pointwise(A, y))
        observed = ~np.isnan(y).reshape(STEPS, -1).all(1)
        scored = observed & (time >= TABLE[name].given)
        assert_array_equal(~np.isnan(one_step), scored)
        so_far = log_prob(name, A, keeping(y, time <= time[:, None]))
        assert_close(np.nancumsum(one_step), so_far)
        if left_out is not None:
            # The later values predict the first one of a diffuse start.
            assert_array_equal(~np.isnan(left_out), observed if name == "diffuse" else scored)
            others = log_prob(name, A, keeping(y, time != time[:, None]))
            assert_close(left_out[scored], (so_far[-1] - others)[scored])


@rows(lambda row: row.exact_twin)
def test_a_stochastic_likelihood_is_unbiased(name):
    def run(a, y):
        return build(name, a).log_prob(y), build(name, a).one_step(y)

    y = example(name)
    estimates, one_step = quick_jit(run)(A, np.tile(y, (1000, 1)))
    assert_close(np.nansum(one_step, 1), estimates)
    assert_mean(np.exp(estimates - log_prob(name, A, y[None])), 1)


@every_row
@pytest.mark.slow
def test_imputations_residuals_and_fitted_moments_are_calibrated(name):
    def run(a, y):
        model = build(name, a)
        has_moments = model.provides("fitted_moments") and name not in ("categorical", "rounded")
        fitted = model.fitted_moments(y) if has_moments else None
        bounds = model.residual_bounds(y) if model.provides("residual_bounds") else None
        return model.impute(jax.random.key(1), y), bounds, fitted

    whole, y = samples(name), incomplete(name)
    filled, bounds, fitted = jax.device_get(quick_jit(run)(A, y))
    seen = ~np.isnan(y[0])
    assert_array_equal(filled[:, seen], y[:, seen])
    # Drawing part of a sample again, given the rest, leaves its distribution as it was.
    before, after = (np.c_[np.ones(DRAWS), x.reshape(DRAWS, -1)] for x in (whole, filled))
    assert_mean(products(after, after) - products(before, before), 0)

    if fitted is not None:
        assert_mean(fitted[0] - whole, 0)
        assert_mean(fitted[1] + fitted[0] ** 2 - whole**2, 0)

    assert (bounds is None) == (name == "a user's ARCH")
    if bounds is None:
        return
    seen[: TABLE[name].given] = False
    low, high = (ndtr(bound) for bound in bounds)
    assert_array_equal(~np.isnan(low[0]), seen)
    uniform = np.random.default_rng(0).uniform(size=low.shape) * (high - low) + low
    assert_mean(uniform[:, seen, None] < [0.1, 0.5, 0.9], [0.1, 0.5, 0.9])


@every_exact_row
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
        smoothed = None if model.state_kind == "none" else model.smooth(y)
        # What varies over time is not known for later steps.
        return model.log_prob(y), smoothed, None if model.varying else model.forecast(KEY, y, 4)

    value, smoothed, future = jax.eval_shape(run, np.zeros(3, np.float32))
    assert (value.dtype, value.shape) == (np.float32, (2, 3))
    if smoothed is not None:
        assert (smoothed[0].dtype, smoothed.log_likelihood.shape) == (np.float32, (2, 3))
        assert smoothed[0].shape[:3] == (2, 3, STEPS)
    if future is not None:
        assert future.shape == (2, 3, 4, *event_shape[1:])


@every_row
def test_a_missing_query_is_refused_and_a_declared_state_is_served(name):
    def run(a, y):
        model = build(name, a)
        queries = ["filter", "smooth", "viterbi", "last_state", "leave_one_out", "residual_bounds", "path_posterior"]
        for query in (query for query in queries if not model.provides(query)):
            with pytest.raises(distributions.UnsupportedQuery):
                getattr(model, query)(y)
        assert model.provides("smooth") == model.provides("sample_states") == (model.state_kind != "none")
        assert model.provides("decode") == model.provides("states") == (model.state_kind == "discrete")
        assert model.provides("keyed") == model.stochastic

    jax.eval_shape(run, A, np.zeros(STEPS))


@every_class
@pytest.mark.slow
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
@pytest.mark.slow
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
