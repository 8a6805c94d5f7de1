"""The hidden semi-Markov model, against enumerated paths, a textbook recursion with no cap, and the HMM."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernels.helpers import assert_mean, quick_jit
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp

from seqppl.distributions import HiddenMarkov, HiddenSemiMarkov, stationary
from seqppl.kernels import semi_markov, stays

pytestmark = pytest.mark.usefixtures("float64")
SWAP = np.array([[0.0, 1.0], [1.0, 0.0]])


def count_law(mean, size):
    return stats.poisson(mean) if size is None else stats.nbinom(size, size / (size + mean))


def log_stay(mean, size, steps, under_way, censored):
    """Of a stay of so many steps. One that is under way has u left with probability P(D >= u) / E[D]."""
    count = count_law(mean, size)
    if not under_way:
        return count.logsf(steps - 2) if censored else count.logpmf(steps - 1)
    left = count.logsf(np.arange(steps, steps + (5000 if censored else 1)) - 2)
    return logsumexp(left) - np.log1p(mean)


def log_priors(paths, initial, moves, mean, size, equilibrium):
    length, cases = paths.shape[1], itertools.product(range(len(mean)), (False, True), (False, True))
    table = {
        (k, first, last): [
            log_stay(mean[k], None if size is None else size[k], steps, first and equilibrium, last)
            for steps in range(1, length + 1)
        ]
        for k, first, last in cases
    }

    def log_prior(path):
        runs = [(k, len(list(run))) for k, run in itertools.groupby(path)]
        total = np.log(initial[path[0]]) + sum(np.log(moves[a, b]) for (a, _), (b, _) in itertools.pairwise(runs))
        return total + sum(table[k, n == 0, n == len(runs) - 1][steps - 1] for n, (k, steps) in enumerate(runs))

    return np.array([log_prior(path) for path in paths])


def answers(poisson, equilibrium):
    def run(initial, moves, centres, mean, size, y):
        emission = dist.Normal(centres)
        law = HiddenSemiMarkov(
            initial, moves, emission, mean, None if poisson else size, length=6, equilibrium=equilibrium
        )
        paths = law.expand((4000,)).sample_states(jax.random.key(0), y)
        queries = law.log_prob, law.one_step, law.filter, law.smooth, law.viterbi, law.leave_one_out
        return [query(y) for query in queries], law.decode(*law.path_posterior(y)), paths

    return quick_jit(run)


@pytest.mark.parametrize(("poisson", "equilibrium"), [(False, True), pytest.param(True, False, marks=pytest.mark.slow)])
def test_every_answer_is_that_of_enumerated_paths(poisson, equilibrium):
    run, paths = answers(poisson, equilibrium), np.array(list(itertools.product(range(3), repeat=6)))

    @settings(max_examples=6, derandomize=True, deadline=None)
    @given(st.integers(0, 2**32), st.sampled_from([1.0, 60.0]))
    def check(seed, spread):
        rng = np.random.default_rng(seed)
        initial, moves = rng.dirichlet(np.ones(3)), rng.uniform(0.1, 1, (3, 3)) * (1 - np.eye(3))
        moves /= moves.sum(1, keepdims=True)
        centres, mean, size = spread * rng.normal(size=3), rng.lognormal(0.5, 0.7, 3), rng.lognormal(0, 0.7, 3)
        y = np.where(np.arange(6) == rng.integers(6), np.nan, rng.normal(rng.choice(centres, 6)))
        prior = log_priors(paths, initial, moves, mean, None if poisson else size, equilibrium)
        assert_allclose(logsumexp(prior), 0, atol=1e-9)
        terms = np.nan_to_num(stats.norm.logpdf(y, centres[paths]))
        joint, so_far = prior + terms.sum(1), prior[:, None] + terms.cumsum(1)
        indicators, total = paths[..., None] == np.arange(3), logsumexp(joint)

        found, decoded, drawn = jax.device_get(run(initial, moves, centres, mean, size, y))
        log_prob, one_step, filtered, smoothed, best, left_out = found
        assert_allclose([log_prob, filtered.log_likelihood, smoothed.log_likelihood], total, rtol=1e-10)
        assert_allclose(np.nancumsum(one_step), logsumexp(so_far, 0), atol=1e-9)
        assert_allclose(
            filtered.probs, np.einsum("pt,ptk->tk", np.exp(so_far - logsumexp(so_far, 0)), indicators), atol=1e-9
        )
        assert_allclose(smoothed.probs, np.tensordot(np.exp(joint - total), indicators, 1), atol=1e-9)
        assert_allclose(
            left_out, np.where(np.isnan(y), np.nan, total - logsumexp(joint[:, None] - terms, 0)), atol=1e-8
        )
        assert_allclose(best.log_joint, joint.max(), rtol=1e-10)
        assert_array_equal([best.states, decoded], [paths[joint.argmax()]] * 2)
        shares = np.bincount(drawn @ 3 ** np.arange(5, -1, -1), minlength=len(paths)) / len(drawn)
        assert_allclose(shares, np.exp(joint - total), atol=0.03)

    check()


@pytest.mark.parametrize(("mean", "size"), [(5, None), (900, None), (3, 0.3), (200, 0.05), (40, 50), (1e-3, 2)])
def test_tables_keep_their_digits_in_the_tail(mean, size):
    counts = stays.Counts(np.array([mean], float), None if size is None else np.array([size], float))
    tables = quick_jit(lambda counts: stays.tabulate(counts, 64, equilibrium=True))(counts)
    log_pmf = count_law(mean, size).logpmf(np.arange(400_000))
    lasts = np.logaddexp.accumulate(log_pmf[::-1])[::-1]
    twice = np.logaddexp.accumulate(lasts[::-1])[::-1]
    expected = log_pmf, lasts, lasts - np.log1p(mean), twice - np.log1p(mean)
    assert_allclose(np.vstack(tables[:4]), [table[:64] for table in expected], atol=1e-8)
    assert (np.diff([lasts[63:5000], twice[63:5000]]) <= tables.decay[0] + 1e-9).all()


def uncapped(log_emission, mean, size):
    """The segment recursion for two states that alternate, with every stay that the data allows."""
    length = len(log_emission)
    counts, sums = np.arange(length), np.vstack([np.zeros(2), log_emission.cumsum(0)])
    laws = [count_law(*pair) for pair in zip(mean, size, strict=True)]
    ends, lasts = np.array([law.logpmf(counts) for law in laws]).T, np.array([law.logsf(counts - 1) for law in laws]).T
    begins = np.full((length + 1, 2), np.log(0.5))
    for t in range(1, length + 1):
        law = (lasts if t == length else ends)[:t][::-1]
        begins[t] = logsumexp(begins[:t] + sums[t] - sums[:t] + law, 0)[::-1]
    return logsumexp(begins[-1])


@pytest.mark.slow
def test_stays_longer_than_the_first_caps_lose_nothing():
    def run(parameters, y):
        def law(parameters):
            return HiddenSemiMarkov([0.5, 0.5], SWAP, dist.Normal(parameters[0]), *parameters[1:], length=len(y))

        return jax.value_and_grad(lambda own: law(own).log_prob(y))(parameters), law(parameters).viterbi(y).states

    run, rng = quick_jit(run), np.random.default_rng(0)
    parameters, direction = np.array([[0.0, 7.0], [20.0, 9.0], [0.3, 4.0]]), rng.normal(size=(3, 2))
    for lengths in ([30] * 30, [40, 10, 300, 20] + [53] * 10, [20, 10, 800, 70], [900]):
        path = np.repeat(np.arange(len(lengths)) % 2, lengths)
        y = rng.normal(7 * path, 0.5)
        (value, gradient), best = run(parameters, y)
        low, middle, high = (
            uncapped(stats.norm.logpdf(y[:, None], own[0]), *own[1:])
            for own in (parameters + step * direction for step in (-1e-5, 0, 1e-5))
        )
        assert_allclose(value, middle, atol=1e-8, rtol=0)
        assert_allclose((gradient * direction).sum(), (high - low) / 2e-5, rtol=1e-5)
        assert_array_equal(best, path)


@pytest.mark.slow
def test_geometric_stays_give_the_hmm_on_a_long_panel_with_gaps():
    transition = np.array([[0.97, 0.02, 0.01], [0.1, 0.8, 0.1], [0.002, 0.002, 0.996]])
    staying, emission = np.diag(transition), dist.Poisson(np.array([1.0, 2.0, 4.0]))
    layout = {"length": 3000, "starts": np.isin(np.arange(3000), (700, 701))}
    moves = (transition - np.diag(staying)) / (1 - staying[:, None])
    first = stationary(transition)
    hmm = HiddenMarkov(first, transition, emission, **layout)
    semi = HiddenSemiMarkov(first, moves, emission, staying / (1 - staying), np.ones(3), equilibrium=True, **layout)
    y = np.array(hmm.sample(jax.random.key(0)), float)
    y[100:400] = y[-50:] = np.nan
    ours, theirs = (quick_jit(lambda law, y: (law.smooth(y), law.one_step(y)))(law, y) for law in (semi, hmm))
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-7, rtol=0), ours, theirs)


@pytest.mark.slow
def test_in_equilibrium_the_states_keep_their_shares():
    mean, size = np.array([6.0, 2.0]), np.array([9.0, 0.5])
    shares = (1 + mean) / (1 + mean).sum()
    law = HiddenSemiMarkov(shares, SWAP, dist.Normal(jnp.array([0.0, 99.0])), mean, size, length=12, equilibrium=True)
    assert_mean(np.asarray(law.sample(jax.random.key(0), (20_000,))) > 50, shares[1])
    assert_allclose(law.filter(np.full(12, np.nan)).probs, np.tile(shares, (12, 1)), atol=1e-10)


@pytest.mark.slow
def test_past_the_largest_cap_the_bound_holds_and_is_reported(monkeypatch):
    monkeypatch.setattr(semi_markov, "CAPS", (16,))
    mean, size, y = np.array([5.0, 5.0]), np.array([0.3, 0.3]), np.r_[np.zeros(40), np.full(5, 4.0)]
    law = HiddenSemiMarkov([0.5, 0.5], SWAP, dist.Normal(np.array([0.0, 4.0])), mean, size, length=45)
    error = law.log_prob(y) - uncapped(stats.norm.logpdf(y[:, None], [0, 4]), mean, size)
    assert law.likelihood == "approximate"
    assert 0.01 < error < float(law.approximation(y).split("up to ")[1].split(". ")[0])


def test_a_stay_cannot_lead_to_its_own_state():
    with pytest.raises(ValueError, match="diagonal must be zero"):
        HiddenSemiMarkov([0.5, 0.5], [[0.9, 0.1], [1, 0]], dist.Normal(np.zeros(2)), [1.0, 1.0], length=3)
