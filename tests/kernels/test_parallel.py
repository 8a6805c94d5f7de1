"""The kernels that are parallel in time, in short blocks on the CPU, against sequential ones and the hard cases."""

import jax
import numpy as np
import pytest
from distributions import test_hard_cases as hard
from kernels.helpers import assert_close, quick_jit
from kernels.test_gaussian import REGIMES, random_system
from support import case_names, load_case

from seqppl.kernels import discrete, gaussian, loops, parallel_scan
from seqppl.kernels.discrete import likelihood, messages, tree

pytestmark = pytest.mark.usefixtures("float64")
STEPS = 45
compiles_much = pytest.mark.slow


def both_ways(function):
    """`function` step by step and in blocks of 4. The choice is made in tracing, and is part of JAX's cache key."""
    compiled = quick_jit(function)

    def run(*arguments):
        results = []
        for block in (0, 4):
            with parallel_scan.forced_block(block):
                results.append(jax.device_get(compiled(*arguments)))
        return results

    return run


@both_ways
def discrete_queries(chain, log_emission):
    def log_likelihood(initial, transition, log_emission):
        return discrete.log_likelihood(discrete.Chain(initial, transition, chain.starts), log_emission)

    value, slopes = jax.value_and_grad(log_likelihood, (0, 1, 2))(*chain[:2], log_emission)
    path, terms = discrete.best_path(chain, log_emission)
    return (
        (value, slopes[0] * chain.initial, slopes[1] * chain.transition, slopes[2]),
        jax.numpy.exp(discrete.filter(chain, log_emission).log_probs),
        discrete.pair_posteriors(chain, log_emission),
        (path, terms.sum(), discrete.sample_path(jax.random.key(0), chain, log_emission)),
    )


@pytest.mark.parametrize(
    ("states", "moves", "varying"), [(3, 3, False), pytest.param(8, 2, True, marks=compiles_much)], ids=str
)
def test_discrete_queries_match_the_sequential_ones(states, moves, varying):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        transition = rng.dirichlet(np.ones(moves), (STEPS,) * varying + (states,))
        transition[..., 0, :] = np.eye(moves)[0] if seed % 2 else transition[..., 0, :]
        chain = discrete.Chain(rng.dirichlet(np.ones(states)), transition, rng.random(STEPS) < 0.05)
        log_emission = rng.normal(0, 10.0 ** (seed % 4), (STEPS, states)) * (rng.random((STEPS, 1)) < 0.9)
        assert_close(*discrete_queries(chain, log_emission), 1e-8)


@pytest.mark.parametrize(("steps", "varying"), [(STEPS, True), pytest.param(32, False, marks=compiles_much)])
def test_the_tree_of_products_matches_the_loop_wherever_every_state_is_refilled(steps, varying):
    @quick_jit
    def both(chain, shifted):
        totals, gradient = tree.passes(chain, shifted)
        results = (jax.numpy.log(totals), gradient), likelihood._log_score(messages, chain, shifted)
        return messages.refills(chain), [(v, g[0] * chain.initial, g[1] * chain.transition, g[2]) for v, g in results]

    for seed in range(20):
        rng = np.random.default_rng(seed)
        initial, transition = (10.0 ** -rng.uniform(0, 7 * seed, (steps,) * varying + (3,) * n) for n in (1, 2))
        initial, transition = (weights / weights.sum(-1, keepdims=True) for weights in (initial, transition))
        log_emission = rng.normal(0, 10.0 ** (seed % 4), (steps, 3))
        chain = discrete.Chain(initial, transition, rng.random(steps) < 0.1)
        sound, sides = both(chain, log_emission - log_emission.max(1, keepdims=True))
        assert sound
        assert_close(*sides, 1e-9)


@both_ways
def gaussian_queries(system, y):
    value, slopes = jax.value_and_grad(gaussian.log_likelihood)(system, y)
    smoothed = gaussian.smooth(system, y)
    return value, slopes.transition, slopes.observation, slopes.transition_cov, smoothed.mean, smoothed.cov


@compiles_much
@pytest.mark.parametrize("varying", [False, True])
def test_gaussian_queries_match_the_sequential_ones(varying):
    for seed, regime in enumerate(REGIMES.values()):
        rng = np.random.default_rng(seed)
        y = np.where(rng.random((STEPS, 2)) < 0.2, np.nan, rng.normal(size=(STEPS, 2)))
        assert_close(*gaussian_queries(regime(random_system(rng, 2, 2, (STEPS,) * varying)), y), 1e-7)


def longest_loop(function, *arguments):
    """The most steps in a row, leaving out the branches that only an input beyond the parallel scan would take."""

    def search(jaxpr):
        for equation in jaxpr.eqns:
            yield equation.params.get("length", 0)
            inner = equation.params.get("branches", (equation.params.get("jaxpr"), equation.params.get("call_jaxpr")))
            for part in inner[-1:] if "branches" in equation.params else inner:
                yield from search(getattr(part, "jaxpr", part)) if part is not None else ()

    return max(search(jax.make_jaxpr(function)(*arguments).jaxpr))


@pytest.mark.parametrize(("platform", "longest"), [("cpu", 100_000), ("gpu", 32)])
def test_the_device_decides(monkeypatch, platform, longest):
    monkeypatch.setattr(parallel_scan, "_platform", lambda: platform)
    monkeypatch.setattr(loops, "_NEEDS_PIECES", False)
    # A length of its own for each platform, which JAX's cache of traces does not see change here.
    length = 100_000 + (platform == "gpu")
    chain = discrete.Chain(np.full(3, 1 / 3), np.full((3, 3), 1 / 3))
    # On a GPU the likelihood's tree of products has no loop at all.
    in_likelihood = longest if platform == "cpu" else 0
    assert longest_loop(jax.grad(discrete.log_likelihood, 1), chain, np.zeros((length, 3))) == in_likelihood
    assert longest_loop(discrete.filter, chain, np.zeros((length, 3))) == longest
    system = random_system(np.random.default_rng(0), 2, 1)
    assert longest_loop(gaussian.smooth, system, np.zeros((length, 1))) == longest


@compiles_much
@pytest.mark.parametrize("name", hard.POSSIBLE + case_names("lds"))
def test_hard_cases(name):
    with parallel_scan.forced_block(2 if len(load_case(name)["observations"]) < 100 else 32):
        (hard.test_linear_gaussian if name.startswith("lds") else hard.test_hidden_markov)(name)
