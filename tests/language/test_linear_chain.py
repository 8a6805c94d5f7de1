"""`LinearChain` against a sum over every path, in exact arithmetic up to the final exponential."""

import itertools
from fractions import Fraction

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from kernels.helpers import assert_close, assert_mean, keys, products, quick_jit
from scipy.special import logsumexp

from seqppl.distributions import LinearChain, TimeVarying

pytestmark = pytest.mark.usefixtures("float64")
STEPS, TAGS = 4, 3
PATHS = np.array(list(itertools.product(range(TAGS), repeat=STEPS)))
VISITS = np.eye(TAGS)[PATHS]


def log_probabilities(unary, pairwise):
    moves = np.broadcast_to(pairwise, (STEPS, TAGS, TAGS))[np.arange(1, STEPS), PATHS[:, :-1], PATHS[:, 1:]]
    terms = np.c_[unary[np.arange(STEPS), PATHS], moves]
    scores = [sum(map(Fraction, row)) if np.isfinite(row).all() else -np.inf for row in terms]
    relative = np.array([float(score - max(scores)) for score in scores])
    return relative - logsumexp(relative)


def queries(law, y):
    return law.log_prob(y), law.smooth(y).probs, law.pairwise(y)[1:], law.viterbi(y)


constant = quick_jit(lambda unary, pairwise, y: queries(LinearChain(unary, pairwise), y))


def check(answers, exact, y, tolerance):
    value, probs, pairs, best = jax.device_get(answers)
    agreeing = np.where(((y == PATHS) | np.isnan(y)).all(1), exact, -np.inf)
    weights = np.exp(agreeing - logsumexp(agreeing))
    assert_close([value, probs], [logsumexp(agreeing), np.tensordot(weights, VISITS, 1)], tolerance)
    assert_close(pairs, np.tensordot(weights, products(VISITS[:, :-1], VISITS[:, 1:]), 1), tolerance)
    assert_close([best.log_joint, agreeing[(best.states == PATHS).all(1)][0]], [agreeing.max()] * 2, tolerance)


SCORES = st.sampled_from([0.0, 0.5, -1.25, 30.0, -400.0, 800.0, -5000.0, 1e6, -1e6])


@settings(derandomize=True, deadline=None, max_examples=120, database=None)
@given(
    arrays(float, (STEPS, TAGS), elements=SCORES, fill=st.nothing()),
    arrays(float, (TAGS, TAGS), elements=st.one_of(st.floats(-2, 2), SCORES)),
    arrays(float, STEPS, elements=st.sampled_from([0, 1, 2, np.nan])),
    st.booleans(),
)
def test_extreme_scores_match_enumeration(unary, pairwise, y, forbid):
    if forbid:
        pairwise[0, 1], y = -np.inf, np.where(y == 1, np.nan, y)
    check(constant(unary, pairwise, y), log_probabilities(unary, pairwise), y, 1e-8)


def test_varying_moves_gradients_and_samples_match_enumeration():
    rng = np.random.default_rng(0)
    unary, pairwise, y = rng.normal(size=(STEPS, TAGS)), rng.normal(size=(STEPS, TAGS, TAGS)), np.array([2, 0, 0, 1])
    exact, law = log_probabilities(unary, pairwise), LinearChain(unary, TimeVarying(pairwise))
    check(quick_jit(queries)(law, y), exact, y, 1e-10)
    slope = quick_jit(jax.grad(lambda unary: LinearChain(unary, TimeVarying(pairwise)).log_prob(y)))(unary)
    assert_close(slope, np.eye(TAGS)[y] - np.tensordot(np.exp(exact), VISITS, 1))
    drawn = np.asarray(quick_jit(jax.vmap(law.sample))(keys(20_000)))
    pairs = products(np.eye(TAGS)[drawn[:, :-1]], np.eye(TAGS)[drawn[:, 1:]])
    assert_mean(pairs, np.tensordot(np.exp(exact), products(VISITS[:, :-1], VISITS[:, 1:]), 1))


def test_it_works_under_a_plate_and_has_a_hessian():
    unary, y = np.random.default_rng(0).normal(size=(2, STEPS, TAGS)), PATHS[[5, 40]]

    def log_density(strength):
        def model():
            numpyro.sample("strength", dist.ImproperUniform(dist.constraints.real, (), ()))
            with numpyro.plate("sentence", 2):
                numpyro.sample("y", LinearChain(unary, strength * np.eye(TAGS)), obs=y)

        return numpyro.infer.util.log_density(model, (), {}, {"strength": strength})[0]

    # The second derivative in a score is minus the variance of what it counts.
    stays = (PATHS[:, 1:] == PATHS[:, :-1]).sum(1)
    variances = [np.cov(stays, aweights=np.exp(log_probabilities(one, 0.7 * np.eye(TAGS))), ddof=0) for one in unary]
    assert_close(quick_jit(jax.hessian(log_density))(0.7), -sum(variances))


def test_bad_scores_and_impossible_tags_are_refused():
    with pytest.raises(ValueError, match=r"shape \(T, K\)"):
        LinearChain(np.zeros(3), np.zeros((3, 3)))
    with pytest.raises(ValueError, match="unary"):
        LinearChain(np.full((2, 2), np.nan), np.zeros((2, 2)))
    with pytest.raises(ValueError, match="time step 2"):
        LinearChain(np.zeros((4, 2)), np.where(np.eye(2), 0, -np.inf)).smooth(np.array([0, np.nan, 1, 1]))
