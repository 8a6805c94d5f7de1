"""The switching VAR, against every path of regimes with a dense Gaussian, and against the VAR."""

import itertools

import jax
import numpy as np
import pytest
from kernels.helpers import assert_mean, quick_jit
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.special import logsumexp, ndtr, softmax
from scipy.stats import multivariate_normal

from seqppl.distributions import SwitchingVectorAutoregressive, VectorAutoregressive

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("float64")]
STEPS, ORDER = 7, 2


def random_parameters(rng):
    roots = rng.normal(size=(2, 2, 4))
    chain = rng.dirichlet([3, 3]), rng.dirichlet([3, 3], 2)
    return *chain, rng.normal(0, 0.4, (2, ORDER, 2, 2)), rng.normal(size=(2, 2)), roots @ roots.mT / 4


def enumerated(y, initial, transition, coefficients, intercept, cov):
    """Each path, its log joint density with `y`, and the later rows' mean and covariance given it and `y`."""
    paths, later = np.array(list(itertools.product(range(2), repeat=STEPS))), y[ORDER:].ravel()
    seen, found = ~np.isnan(later), []
    for path in paths:
        lower = np.eye(2 * STEPS).reshape(STEPS, 2, STEPS, 2)
        for t, lag in itertools.product(range(ORDER, STEPS), range(ORDER)):
            lower[t, :, t - 1 - lag] = -coefficients[path[t], lag]
        inverse = np.linalg.inv(lower.reshape(2 * STEPS, -1))[2 * ORDER :]
        mean = inverse @ np.vstack([y[:ORDER], intercept[path[ORDER:]]]).ravel()
        joint = inverse[:, 2 * ORDER :] @ block_diag(*cov[path[ORDER:]]) @ inverse[:, 2 * ORDER :].T
        gain = joint[:, seen] @ np.linalg.inv(joint[np.ix_(seen, seen)])
        prior = np.log(initial[path[0]] * transition[path[:-1], path[1:]].prod())
        density = multivariate_normal(mean[seen], joint[np.ix_(seen, seen)]).logpdf(later[seen])
        found.append((prior + density, mean + gain @ (later - mean)[seen], joint - gain @ joint[seen]))
    return paths, *map(np.array, zip(*found, strict=True))


def test_every_answer_is_that_of_enumerated_paths():
    def run(parameters, y):
        law = SwitchingVectorAutoregressive(*parameters, length=STEPS)
        ahead = law.continuation(y, np.array([STEPS - 1])).sample(jax.random.key(0), (20_000,))
        return law.log_prob(y), law.smooth(y).probs, law.viterbi(y).states, law.leave_one_out(y)[2], ahead[:, 0]

    run, rng = quick_jit(run), np.random.default_rng(0)
    for gaps in ([], [(3, 0)], [(3, 0), (3, 1), (4, 1)], [(5, 1)], [(2, 0), (4, 0), (4, 1), (5, 0)]):
        parameters, y = random_parameters(rng), rng.normal(size=(STEPS, 2))
        for place in (*gaps, -1):
            y[place] = np.nan
        paths, joint, means, covs = enumerated(y, *parameters)
        log_prob, smoothed, best, left_out, ahead = jax.device_get(run(parameters, y))
        assert_allclose(log_prob, logsumexp(joint), rtol=1e-10)
        assert_allclose(smoothed[:, 1], softmax(joint) @ paths, atol=1e-9)
        assert best.tolist() == paths[joint.argmax()].tolist()
        without = enumerated(np.where(np.arange(STEPS)[:, None] == 2, np.nan, y), *parameters)[1]
        assert_allclose(left_out, logsumexp(joint) - logsumexp(without), rtol=1e-8)
        last = means[:, -2:]
        assert_mean(ahead, softmax(joint) @ last)
        squares = covs[:, -2:, -2:] + last[:, None] * last[..., None]
        assert_mean(ahead[:, None] * ahead[..., None], np.tensordot(softmax(joint), squares, 1))


def test_regimes_that_are_alike_give_the_var_however_the_data_opens():
    options = {
        "length": 24,
        "starts": np.arange(24) == 13,
        "start_sd": np.array([2.0, 3]),
        "late_sd": np.array([7.0, 5]),
    }

    def run(parameters, y):
        own = [part[0] for part in parameters[2:]]
        twice = [jax.numpy.stack([part, part]) for part in own]
        laws = SwitchingVectorAutoregressive(*parameters[:2], *twice, **options), VectorAutoregressive(*own, **options)
        return [(law.one_step(y), law.residual_bounds(y)[0]) for law in laws]

    run, rng = quick_jit(run), np.random.default_rng(1)
    for _ in range(20):
        y = np.where(rng.random((24, 2)) < 0.3, np.nan, rng.normal(size=(24, 2)))
        ours, theirs = run(random_parameters(rng), y)
        assert_allclose(ours[0], theirs[0], atol=1e-8)
        # The VAR's residual of the second column is given the first, and a mixture's is not. A mixture's is
        # also found from its probability, which rounds to 1 beyond 8.
        assert_allclose(ndtr(ours[1][:, 0]), ndtr(theirs[1][:, 0]), atol=1e-10)
