"""The distributions in continuous time, against the textbook references and their twins in discrete time."""

import runpy

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
import support
from numpy.testing import assert_allclose
from numpyro.infer.util import log_density
from scipy import linalg, stats

from seqppl import distributions
from seqppl.distributions import ContinuousTimeChain, ContinuousTimeHiddenMarkov, OrnsteinUhlenbeckProcess, TimeVarying
from seqppl.distributions.continuous_time_hidden import LabelledContinuousTimeHiddenMarkov
from seqppl.reference import multistate_log_likelihood, ornstein_uhlenbeck_log_likelihood

pytestmark = pytest.mark.usefixtures("float64")
slow = pytest.mark.slow

NAN = np.nan
TIMES = np.array([3.0, 3.4, 5.0, 5.01, 9.0, 1.0, 2.5, 2.7, 6.0])
STARTS, PARTS = np.isin(np.arange(9), [0, 5]), (slice(0, 5), slice(5, 9))
RATES = np.array([[0, 0.3, 0.05], [0.2, 0, 0.4], [0, 0, 0]])
VARYING = RATES * np.random.default_rng(0).lognormal(size=(9, 3, 3))
PROBS = np.array([[0.9, 0.1, 0], [0.2, 0.8, 0], [0, 0, 1]])
WHOLE, BROKEN = np.array([0, 1, 0, 1, 2, 1, 1, 0, 0.0]), np.array([0, 1, NAN, NAN, 2, NAN, 1, NAN, 0])
KEY = jax.random.key(0)


def by_reference(initial, rates, evidence, dead):
    """Without `initial`, the first state that is seen is taken as given."""
    rates, total = np.broadcast_to(rates, VARYING.shape), 0
    for part in PARTS:
        own = np.arange(9)[part]
        own = own[(evidence[own] < 1).any(1).argmax() :] if initial is None else own
        first = evidence[own[0]] if initial is None else initial
        total += multistate_log_likelihood(first, rates[own], TIMES[own], evidence[own], np.flatnonzero(dead[own]))
    return total


def evidence_of(y, probs):
    return np.where(np.isnan(y)[:, None], 1, probs.T[np.nan_to_num(y).astype(int)])


@pytest.mark.parametrize(
    ("rates", "y"),
    [(RATES, WHOLE), pytest.param(VARYING, WHOLE, marks=slow), pytest.param(VARYING, BROKEN, marks=pytest.mark.study)],
    ids=["shared", "varying", "gaps"],
)
def test_a_chain_has_the_textbook_likelihood_in_forward_and_reverse_mode(rates, y):
    def law(scale):
        scaled = TimeVarying(scale * rates) if rates.ndim == 3 else scale * rates
        return ContinuousTimeChain(scaled, TIMES, exact=[2], starts=STARTS)

    def run(scale):
        slopes = (mode(lambda scale: law(scale).log_prob(y))(scale) for mode in (jax.grad, jax.jacfwd))
        return (law(scale).log_prob(y), jnp.nansum(law(scale).one_step(y))), *slopes

    values, *slopes = jax.jit(run)(1.0)
    low, middle, high = (by_reference(None, s * rates, evidence_of(y, np.eye(3)), y == 2) for s in (0.9999, 1, 1.0001))
    assert_allclose(values, middle, rtol=1e-12)
    assert_allclose(slopes, (high - low) / 2e-4, rtol=1e-6)


@slow
def test_a_stay_too_long_for_a_float_keeps_its_density():
    def density(rate):
        return ContinuousTimeChain(rate * np.eye(2, k=1), np.array([0, 1, 1e5]), exact=[1]).log_prob([0, 0, 1])

    assert_allclose(jax.jit(jax.value_and_grad(density))(2.0), [np.log(2) - 2e5, 0.5 - 1e5], rtol=1e-9)


@slow
def test_misclassification_has_the_textbook_likelihood_and_replicas_keep_the_deaths():
    initial = np.array([0.7, 0.3, 0])

    def run(y):
        law = ContinuousTimeHiddenMarkov(
            initial, TimeVarying(VARYING), dist.Categorical(PROBS), TIMES, exact=[2], starts=STARTS
        )
        return law.log_prob(y), law.leave_one_out(y), law.replicate(KEY, jnp.tile(y, (2000, 1)))

    def expected(y):
        return by_reference(initial, VARYING, evidence_of(y, PROBS), y == 2)

    value, left_out, replicas = jax.jit(run)(WHOLE)
    assert_allclose(value, expected(WHOLE), rtol=1e-12)
    others = [expected(np.where(np.arange(9) == t, NAN, WHOLE)) for t in range(9)]
    assert_allclose(left_out, value - np.array(others), atol=1e-10)
    assert ((replicas == 2) == (WHOLE == 2)).all()
    # The reading just before a death, given that death alone.
    odds = np.exp([expected(np.array([NAN, NAN, NAN, reading, 2, NAN, NAN, NAN, NAN])) for reading in (0, 1)])
    assert stats.binomtest(int(replicas[:, 3].sum()), 2000, odds[1] / odds.sum()).pvalue > 1e-4


@slow
def test_a_silent_exact_state_is_marked_by_a_label_and_values_are_those_of_survivors():
    y, known = np.array([0.1, 2.2, 1.0, 3.0, NAN, 0.3, -1, 2.0, NAN]), np.where(np.arange(9) == 4, 2, -1)
    initial, means = np.array([0.7, 0.3, 0]), np.array([0, 2.5, 99])

    def run(y):
        options = {"exact": [2], "silent": True, "starts": STARTS}
        law = LabelledContinuousTimeHiddenMarkov(initial, RATES, dist.Normal(means), TIMES, known, **options)
        return law.log_prob(y), law.smooth(y).probs, law.fitted_moments(y)[0], law.impute(KEY, jnp.tile(y, (2000, 1)))

    value, probs, mean, drawn = jax.jit(run)(y)
    evidence = np.where(np.isnan(y)[:, None], 1, stats.norm.pdf(y[:, None], means) * [1, 1, 0])
    evidence[4] = [0, 0, 1]
    assert_allclose(value, by_reference(initial, RATES, evidence, known == 2), rtol=1e-12)
    assert probs[8, 2] > 0.3
    assert_allclose(mean[8], 2.5 * probs[8, 1] / probs[8, :2].sum())
    assert abs(drawn[:, 8].mean() - mean[8]) < 0.15
    assert np.isnan(mean[4]) and np.isnan(drawn[:, 4]).all()


@slow
@pytest.mark.parametrize("integrated", [False, True])
def test_an_ornstein_uhlenbeck_process_has_the_dense_likelihood(integrated):
    rng = np.random.default_rng(1)
    y, noise, mean = rng.normal(size=(9, 2)).cumsum(0) + 50 * integrated, rng.uniform(0.1, 1, 9), np.array([0.4, -1])
    y[0, 1] = y[2] = y[7, 0] = NAN

    def run(y):
        law = OrnsteinUhlenbeckProcess(mean, 1.3, 2.0, TimeVarying(noise), TIMES, integrated=integrated, starts=STARTS)
        return law.log_prob(y), jnp.nansum(law.one_step(y)), law.smooth(y).mean, law.replicate(KEY, y)

    def expected(y):
        errors = y - mean * (TIMES[:, None] if integrated else 1)
        return sum(
            ornstein_uhlenbeck_log_likelihood(column[part], TIMES[part], 1.3, 2.0, noise[part], integrated)
            for column in errors.T
            for part in PARTS
        )

    *values, smoothed, replica = jax.jit(run)(y)
    assert_allclose(values, expected(y), rtol=1e-10)
    # The density is quadratic in a missing value, with its top at the smoothed mean.
    low, high = (expected(np.where(np.arange(18).reshape(9, 2) == 4, smoothed[2, 0] + step, y)) for step in (-1, 1))
    assert low == pytest.approx(high, abs=1e-8)
    assert np.isnan(smoothed[0, 1]) == integrated
    assert (replica == y).sum() == 4 * integrated


@slow
def test_on_a_regular_grid_each_equals_its_discrete_twin():
    step, rates, rng = 0.7, np.array([[0, 0.3, 0.1], [0.2, 0, 0.4], [1.0, 0, 0]]), np.random.default_rng(2)
    times, transition = step * np.arange(9), linalg.expm(step * (rates - np.diag(rates.sum(1))))
    initial, emission, y = np.full(3, 1 / 3), dist.Normal(np.arange(3.0)), rng.normal(1, 1, 9)
    symbols, y[4] = np.nan_to_num(BROKEN, nan=1.0), NAN
    symbols[3] = NAN
    carried = np.exp(-step / 2)
    autoregression = distributions.Autoregressive([carried], 0, 1.3 * np.sqrt(1 - carried**2), length=9, offset=0.4)
    steps = distributions.discretise([[-0.5]], [[1.3**2]], times, offset=[0.2])
    general = distributions.LinearGaussian(
        [0.4], [[1.3**2]], observation=[[1]], observation_cov=[[0]], length=9, **steps
    )

    def answers(law, y, given=0.0):
        return jax.jit(lambda y: (law.log_prob(y) + given, law.smooth(y)[0].ravel()))(y)

    twins = [
        (
            answers(ContinuousTimeChain(rates, times), symbols, np.log(1 / 3)),
            answers(distributions.MarkovChain(initial, transition, length=9), symbols),
        ),
        (
            answers(ContinuousTimeHiddenMarkov(initial, rates, emission, times), y),
            answers(distributions.HiddenMarkov(initial, transition, emission, length=9), y),
        ),
        (
            answers(OrnsteinUhlenbeckProcess([0.4], 1.3, 2.0, 0.0, times), y[:, None]),
            twin := answers(autoregression, y),
        ),
        (answers(general, y[:, None]), twin),
    ]
    for ours, theirs in twins:
        assert_allclose(np.hstack(ours), np.hstack(theirs), atol=1e-11)


def test_bad_parameters_are_refused():
    with pytest.raises(ValueError, match="cannot be negative"):
        ContinuousTimeChain(-RATES, TIMES[:2], validate_args=True)
    with pytest.raises(ValueError, match="must be absorbing"):
        ContinuousTimeChain(RATES, TIMES[:2], exact=[1], validate_args=True)
    with pytest.raises(ValueError, match="by their numbers"):
        ContinuousTimeChain(RATES, TIMES[:2], exact=[3])
    with pytest.raises(ValueError, match="must have the shapes"):
        distributions.discretise(np.eye(2), np.eye(3), TIMES)


@slow
@pytest.mark.parametrize(
    ("name", "y", "values"),
    [
        ("continuous_time_chain", WHOLE[:5].astype(int), {"onset": 0.3, "recovery": 0.8, "death": TIMES[:2] / 9}),
        ("ornstein_uhlenbeck", np.array([800, 950, 1010, 1000, 700.0]), {"mean": 880, "sd": 90, "time_constant": 2.0}),
    ],
)
def test_the_teaching_scripts_agree_with_their_stories(name, y, values):
    forms = runpy.run_path(str(support.ROOT / "models" / f"{name}.py"))
    densities = jax.jit(
        lambda: [log_density(forms[form], (y, TIMES[:5]), {}, values)[0] for form in ("story", "model")]
    )
    assert_allclose(*densities(), rtol=1e-12)


@pytest.mark.study
@pytest.mark.filterwarnings("error::seqppl.FitWarning")
@pytest.mark.parametrize("name", ["continuous_time_chain", "ornstein_uhlenbeck"])
def test_the_teaching_scripts_run(name):
    runpy.run_path(str(support.ROOT / "models" / f"{name}.py"), run_name="__main__")
