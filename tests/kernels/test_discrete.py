import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from kernels.helpers import assert_close, assert_mean, keys, products, quick_jit, stack
from numpy.testing import assert_allclose, assert_array_equal
from oracles import enumerate_paths
from scipy.special import softmax

from seqppl.kernels import discrete
from seqppl.kernels.discrete import Chain

pytestmark = pytest.mark.usefixtures("float64")

# States, moves, steps, whether the parameters vary, and where a second sequence starts.
LAYOUTS = {
    "plain": (3, 3, 6, False, None),
    "many states": (9, 9, 4, False, None),
    "one step": (3, 3, 1, False, None),
    "two sequences": (3, 3, 6, False, 4),
    "varying": (3, 3, 6, True, 2),
    "second order": (4, 2, 6, True, 4),
}
# A zero sends the filter of a first-order chain to the recursion on logarithms.
either_branch = pytest.mark.parametrize("zeros", [False, True], ids=["positive", "zeros"])


def problem(layout, zeros, seed=0):
    states, moves, steps, varying, restart = LAYOUTS[layout]
    rng = np.random.default_rng(seed)
    time = (steps,) * varying
    initial, transition = rng.uniform(0.2, 1, (*time, states)), rng.uniform(0.2, 1, (*time, states, moves))
    if zeros:
        initial[..., 1] = transition[..., 0, 1] = transition[..., 2, 0] = 0
    log_emission = rng.normal(size=(steps, states))
    log_emission[2:3] = 0
    log_emission[3:4, 1] = -np.inf
    starts = None if restart is None else np.arange(steps) == restart
    rows = (weights / weights.sum(-1, keepdims=True) for weights in (initial, transition))
    return Chain(*rows, starts), log_emission


def destinations(chain):
    """One-hot, at [s, k], the state that move k leads to from s."""
    states, moves = chain.transition.shape[-2:]
    return np.eye(states)[np.arange(states * moves).reshape(states, moves) % states]


def square(chain, steps):
    """The same law as one first-order chain, in which a restart is a move that ignores the past."""
    initial = chain.initial * np.ones((steps, 1))
    matrices = (chain.transition[..., None] * destinations(chain)).sum(-2) * np.ones((steps, 1, 1))
    if chain.starts is not None:
        restart = chain.starts[:, None, None]
        matrices = restart * initial[:, None] + ~restart * matrices
    return initial[0], matrices


def enumerated(chain, log_emission):
    return enumerate_paths(*square(chain, len(log_emission)), log_emission)


def plain_log_likelihood(chain, log_emission):
    initial, matrices = square(chain, len(log_emission))
    emission = jnp.exp(log_emission)
    steps = matrices[1:] * emission[1:, None]
    return jnp.log(jax.lax.scan(lambda alpha, step: (alpha @ step, None), initial * emission[0], steps)[0].sum())


def derivatives(function):
    @quick_jit
    def compute(chain, log_emission, direction):
        def of(parameters):
            return function(Chain(*parameters[:2], chain.starts), parameters[2])

        return jax.jvp(jax.value_and_grad(of), ((*chain[:2], log_emission),), (direction,))

    return compute


kernel_derivatives, plain_derivatives = map(derivatives, (discrete.log_likelihood, plain_log_likelihood))


@quick_jit
def queries(chain, log_emission):
    names = ("log_likelihood", "filter", "smooth", "pair_posteriors", "leave_one_out", "best_path")
    return {name: getattr(discrete, name)(chain, log_emission) for name in names}


def check_against_enumeration(chain, log_emission):
    got, exact = queries(chain, log_emission), enumerated(chain, log_emission)
    steps = len(log_emission)
    assert_close(got["log_likelihood"], exact.log_likelihood)
    assert_close(got["smooth"][0], exact.smoothed)

    moved = np.arange(steps) > 0 if chain.starts is None else (np.arange(steps) > 0) & ~chain.starts
    pairs = np.einsum("tsk,skd->tsd", got["pair_posteriors"], destinations(chain))
    assert_close(pairs[moved], exact.pairs[moved[1:]])
    assert not pairs[~moved].any()

    path, terms = map(np.asarray, got["best_path"])
    only_path = np.where(np.arange(chain.states) == path[:, None], log_emission, -np.inf)
    assert_close([terms.sum(), enumerated(chain, only_path).log_likelihood], [exact.log_joint] * 2)

    filtered, time = jax.device_get(got["filter"]), np.arange(steps)[:, None]
    for t in range(steps):
        before, so_far, others = (
            enumerated(chain, np.where(kept, log_emission, 0)) for kept in (time < t, time <= t, time != t)
        )
        assert_close(np.exp(filtered.log_predicted[t]), before.smoothed[t])
        assert_close(np.exp(filtered.log_probs[t]), so_far.smoothed[t])
        assert_close(filtered.log_increments[: t + 1].sum(), so_far.log_likelihood)
        assert_close(np.asarray(got["leave_one_out"])[t], exact.log_likelihood - others.log_likelihood)


@either_branch
@pytest.mark.parametrize("layout", LAYOUTS)
def test_posteriors_match_enumeration(layout, zeros):
    check_against_enumeration(*problem(layout, zeros))


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    arrays(float, (4, 3), elements=st.sampled_from([1.0, 0.3, 1e-20, 1e-140, 1e-200, 0.0])),
    arrays(float, (6, 3), elements=st.sampled_from([0.0, -1.0, 3.0, -300.0, -800.0, -2000.0])),
)
def test_extreme_probabilities_match_enumeration(weights, log_emission):
    weights = weights + np.eye(3)[[0, 0, 1, 2]]
    rows = weights / weights.sum(-1, keepdims=True)
    check_against_enumeration(Chain(rows[0], rows[1:]), log_emission)


@pytest.mark.slow
def test_extreme_transitions_that_vary_match_enumeration():
    """Some moves are all but impossible, and yet other moves may refill every state."""
    rng, score = np.random.default_rng(0), quick_jit(jax.value_and_grad(discrete.log_likelihood, (0, 1)))
    for _ in range(100):
        weights = rng.choice([1.0, 0.3, 1e-20, 1e-140, 1e-200, 0.0], (4, 5, 5)) + np.eye(5)[rng.integers(5, size=5)]
        chain = Chain(np.full(5, 0.2), weights / weights.sum(-1, keepdims=True))
        log_emission = rng.choice([0.0, -1.0, 3.0, -300.0, -800.0], (4, 5), p=[0.3, 0.3, 0.2, 0.1, 0.1])
        exact, (value, (slope, smoothed)) = enumerated(chain, log_emission), score(chain, log_emission)
        pairs = (slope.transition * chain.transition)[1:]
        assert_close([value, pairs, smoothed], [exact.log_likelihood, exact.pairs, exact.smoothed])


@either_branch
@pytest.mark.parametrize("layout", LAYOUTS)
def test_gradient_and_hessian_match_autodiff(layout, zeros):
    chain, log_emission = problem(layout, zeros)
    rng = np.random.default_rng(1)
    # A direction in which zeros stay zeros, as they do under any parameterisation.
    direction = tuple(x * rng.normal(size=x.shape) for x in (*chain[:2], np.ones_like(log_emission)))
    assert_close(kernel_derivatives(chain, log_emission, direction), plain_derivatives(chain, log_emission, direction))


@pytest.mark.parametrize("layout", ["plain", "many states"])
def test_the_gradient_counts_a_state_that_underflows_and_grows_back(layout):
    chain, log_emission = problem(layout, zeros=False)
    chain = chain._replace(transition=np.triu(chain.transition) / np.triu(chain.transition).sum(1, keepdims=True))
    log_emission[0, 0] -= 900
    log_emission[1, 1:] -= 2000
    exact = enumerated(chain, log_emission)
    direction = tuple(np.zeros_like(x) for x in (*chain[:2], log_emission))
    value, (_, slope, smoothed) = kernel_derivatives(chain, log_emission, direction)[0]
    assert_close(
        [value, slope * chain.transition, smoothed], [exact.log_likelihood, exact.pairs.sum(0), exact.smoothed]
    )


@either_branch
def test_impossible_data_is_minus_infinity_from_its_step_on(zeros):
    chain, log_emission = problem("plain", zeros)
    log_emission[4] = -np.inf
    got = queries(chain, log_emission)
    assert got["log_likelihood"] == -np.inf
    for terms in (got["filter"].log_increments, got["best_path"][1]):
        assert np.isneginf(terms).argmax() == 4


def test_a_padded_batch_with_both_branches_matches_its_sequences():
    chains, emissions = zip(*(problem("plain", zeros, seed) for seed, zeros in enumerate([0, 1])), strict=True)
    lengths, time = (6, 4), np.arange(6)
    padded = [
        (chain._replace(starts=time == length), np.where(time[:, None] < length, log_emission, 0))
        for chain, log_emission, length in zip(chains, emissions, lengths, strict=True)
    ]

    def single(chain, log_emission):
        value_and_gradient = jax.value_and_grad(discrete.log_likelihood, 1)
        return *value_and_gradient(chain, log_emission), discrete.best_path(chain, log_emission)[1]

    values, smoothed, terms = jax.device_get(quick_jit(jax.vmap(single))(*stack(padded)))
    for n, length in enumerate(lengths):
        exact = enumerated(chains[n], emissions[n][:length])
        got = values[n], smoothed[n, :length], terms[n, :length].sum()
        assert_close(got, (exact.log_likelihood, exact.smoothed, exact.log_joint))


def test_a_batch_still_branches():
    batch = stack([problem("plain", False)] * 2)
    assert "cond[" in str(jax.make_jaxpr(jax.vmap(discrete.log_likelihood))(*batch))


@pytest.mark.parametrize("layout", ["plain", "second order"])
def test_sampled_paths_have_the_exact_pair_frequencies(layout):
    chain, log_emission = problem(layout, zeros=True)

    def draw(key):
        return discrete.sample_path(key, chain, log_emission), discrete.sample_prior_path(key, chain, 6)

    draws = quick_jit(jax.vmap(draw))(keys(40_000))
    for paths, evidence in zip(draws, (log_emission, np.zeros_like(log_emission)), strict=True):
        visits, exact = np.eye(chain.states)[paths], enumerated(chain, evidence).pairs
        pairs = products(visits[:, :-1], visits[:, 1:])
        assert_mean(pairs, exact)
        assert not pairs[:, exact == 0].any()


def test_stationary_distributions():
    dense, tiny = problem("plain", False)[0].transition, 1e-30
    sticky = np.array([[1, tiny, 0], [0, 1, 2 * tiny], [4 * tiny, 0, 1]])
    transient = np.array([[0.2, 0.8, 0], [0, 0.5, 0.5], [0, 0.25, 0.75]])
    cycle, absorbing = np.eye(3)[[1, 2, 0]], np.eye(3)[[1, 1, 0]]
    got = np.asarray(discrete.stationary(np.stack([dense, sticky, transient, cycle, absorbing, np.eye(3)])))
    assert_close([got[0] @ dense, got[0].sum()], [got[0], 1])
    balance = [np.array([4, 2, 1]) / 7, [0, 1 / 3, 2 / 3], [1 / 3] * 3, [0, 1, 0]]
    assert_allclose(got[1:5], balance, rtol=1e-14)
    assert np.isnan(got[5]).all()
    assert_array_equal(discrete.stationary(np.ones((1, 1))), [1])


@pytest.mark.parametrize("states", [2, 3, 4])
def test_stationary_keeps_its_digits_when_moves_are_all_but_impossible(states):
    # In a cycle, each state's share is in inverse proportion to the chance of leaving it.
    def shares(log_leaving):
        return discrete.stationary(jnp.eye(states) + jnp.exp(log_leaving)[:, None] * np.roll(np.eye(states), 1, 1))

    log_leaving = -200 + 20.0 * np.arange(states)
    expected = softmax(-log_leaving)
    probs, slopes = quick_jit(lambda x: (shares(x), jax.jacrev(lambda x: jnp.log(shares(x)))(x)))(log_leaving)
    assert_allclose(probs, expected, rtol=1e-13)
    assert_allclose(slopes, expected - np.eye(states), atol=1e-13)
    assert np.isnan(discrete.stationary(np.eye(states))).all()


def test_stationary_derivative_solves_the_balance_equations():
    transition, other = (problem("plain", False, seed)[0].transition for seed in (0, 1))
    change = other - transition
    probs, slope = map(np.asarray, quick_jit(lambda a, b: jax.jvp(discrete.stationary, (a,), (b,)))(transition, change))
    assert_close([slope @ transition + probs @ change, slope.sum()], [slope, 0])
