"""Gaussian hidden Markov models, beside dynamax, NumPyro's enumeration and hmmlearn."""

from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from dynamax.hidden_markov_model import hmm_filter
from hmmlearn.hmm import GaussianHMM
from numpyro.contrib import funsor
from numpyro.contrib.control_flow import scan
from timing import Result, gradient_of, in_turns, require_agreement, worst

import seqppl
from seqppl.distributions import HiddenMarkov, TimeVarying

Parameters = dict[str, Any]


def simulate(
    states: int, length: int, *, left_to_right: bool = False, spacing: float = 1.0
) -> tuple[Parameters, np.ndarray]:
    rng = np.random.default_rng(states)
    initial = np.full(states, 1 / states)
    transition = 0.8 * np.eye(states) + 0.2 * rng.dirichlet(np.ones(states), states)
    if left_to_right:
        advance = np.eye(states, k=1) * states / length
        initial, transition = np.eye(states)[0], advance + np.diag(1 - advance.sum(1))
    p = {"initial": initial, "transition": transition, "mean": spacing * np.arange(states), "sd": np.full(states, 0.7)}
    return p, np.asarray(law(p, length).sample(jax.random.key(0)))


def law(p: Parameters, length: int) -> HiddenMarkov:
    return HiddenMarkov(p["initial"], p["transition"], dist.Normal(p["mean"], p["sd"]), length=length)


def ours(p: Parameters, y: Any) -> Any:
    return law(p, len(y)).log_prob(y)


def by_dynamax(p: Parameters, y: Any) -> Any:
    log_emission = jax.scipy.stats.norm.logpdf(y[:, None], p["mean"], p["sd"])
    return hmm_filter(p["initial"], p["transition"], log_emission).marginal_loglik


def by_enumeration(p: Parameters, y: Any) -> Any:
    def model() -> None:
        # The extra row is the state before the first observation.
        rows = jnp.vstack([p["transition"], p["initial"]])

        def step(previous: Any, value: Any) -> tuple[Any, None]:
            state = numpyro.sample("state", dist.Categorical(rows[previous]), infer={"enumerate": "parallel"})
            numpyro.sample("y", dist.Normal(p["mean"][state], p["sd"][state]), obs=value)
            return state, None

        scan(step, len(rows) - 1, y)

    return funsor.log_density(funsor.enum(funsor.config_enumerate(model), -1), (), {}, {})[0]


def in_logarithms(p: Parameters, y: Any) -> Any:
    def step(predicted: Any, log_emission: Any) -> tuple[Any, Any]:
        total = jax.nn.logsumexp(joint := predicted + log_emission)
        return jax.nn.logsumexp((joint - total)[:, None] + jnp.log(p["transition"]), 0), total

    log_emission = jax.scipy.stats.norm.logpdf(y[:, None], p["mean"], p["sd"])
    return jax.lax.scan(step, jnp.log(p["initial"]), log_emission)[1].sum()


def beside(peer: Any, p: Parameters, y: np.ndarray) -> list[float]:
    sides, exact = (gradient_of(ours, p, y), gradient_of(peer, p, y)), gradient_of(in_logarithms, p, y)()
    require_agreement(sides[0](), exact)
    # dynamax raises small probabilities to 1e-15, which costs its gradient digits where the states lie far apart.
    require_agreement(sides[1](), exact, 1e-6 if peer is by_dynamax else 1e-8)
    return in_turns(*sides)


def gradients() -> Iterator[Result]:
    """Each row is the worst of several inputs. The longest shows whether the cost of a step grows with the length."""
    for states, length, targets in (
        (3, 10_000, (2, 8)),
        (16, 10_000, (4, 80)),
        (64, 2_000, (6, 300)),
        (4, 100_000, (2,)),
    ):
        inputs = [simulate(states, length, spacing=spacing) for spacing in (1.0, 0.05, 5.0)]
        peers = {"dynamax": by_dynamax, "NumPyro's enumeration": by_enumeration}
        for (name, peer), target in zip(peers.items(), targets, strict=False):
            yield worst(Result(f"HMM, K={states}, T={length:,}", name, target, *beside(peer, *each)) for each in inputs)

    p, y = simulate(16, 10_000, left_to_right=True)
    sides = gradient_of(ours, p, y), gradient_of(by_dynamax, p, y)
    # The slope in a forbidden move belongs to no parameter.
    answers = (side() for side in sides)
    require_agreement(*((value, {name: np.where(p[name], slope[name], 0) for name in p}) for value, slope in answers))
    yield Result("Left-to-right HMM, K=16, T=10,000", "dynamax", 1.5, *in_turns(*sides))
    yield from _varying_gradients()


def _varying_gradients() -> Iterator[Result]:
    """Transitions that are a softmax of two covariates. The least that they could cost is that of making them."""

    def matrices(p: Parameters, x: Any) -> Any:
        shifts = x @ p["effect"].reshape(len(p["effect"]), -1)
        return jax.nn.softmax(jnp.log(p["transition"]) + shifts.reshape(-1, *p["transition"].shape))

    def own(p: Parameters, y: Any, x: Any) -> Any:
        return ours(p | {"transition": TimeVarying(matrices(p, x))}, y)

    def peer(p: Parameters, y: Any, x: Any) -> Any:
        return by_dynamax(p | {"transition": matrices(p, x[1:])}, y)

    def least(p: Parameters, y: Any, x: Any, weights: Any) -> Any:
        return ours(p, y) + (matrices(p, x) * weights).sum()

    for states in (3, 16):
        (p, y), rng = simulate(states, 10_000), np.random.default_rng(0)
        p, x = p | {"effect": rng.normal(0, 0.3, (2, states, states))}, rng.normal(size=(len(y), 2))
        sides = gradient_of(own, p, y, x), gradient_of(peer, p, y, x)
        require_agreement(*(side() for side in sides))
        seconds = in_turns(*sides, gradient_of(least, p, y, x, rng.normal(size=(len(y), states, states))))
        work = f"HMM with time-varying transitions, K={states}, T={len(y):,}"
        yield Result(work, "dynamax", 1, *seconds[:2])
        yield Result(work, "itself with constant ones, plus making the matrices", round(1 / 1.5, 2), *seconds[::2])


def hmmlearn_at(p: Parameters, implementation: str, iterations: int = 1) -> GaussianHMM:
    options = {"covars_prior": 0, "min_covar": 0, "init_params": "", "tol": -np.inf, "n_iter": iterations}
    peer = GaussianHMM(len(p["mean"]), "diag", implementation=implementation, **options)
    peer.startprob_, peer.transmat_ = p["initial"], p["transition"]
    peer.means_, peer.covars_ = p["mean"][:, None], p["sd"][:, None] ** 2
    return peer


def em_iteration(p: Parameters, y: np.ndarray) -> list[float]:
    """Through each library's own `fit`: the time of a long run less that of a short one, for each extra iteration."""
    short, long = 2, 42
    start = p | {"mean": 0.5 * p["mean"] + 0.25 * len(p["mean"]), "sd": 3 * p["sd"]}
    model = seqppl.zoo.HMM(len(p["mean"]), initial="free")

    def own(iterations: int) -> Any:
        return seqppl.fit(model, y, method="em", init=start, max_iterations=iterations, progress=False).trace

    def peer(iterations: int) -> Any:
        return np.array(hmmlearn_at(start, "scaling", iterations).fit(y[:, None]).monitor_.history)

    # The standard errors at the end belong to no iteration, and their time would only add noise to the difference.
    with mock.patch("seqppl.infer.optimise.point.standard_errors", return_value={}):
        require_agreement(own(long)[:-1], peer(long))
        seconds = in_turns(*(partial(side, count) for side in (own, peer) for count in (short, long)))
    return [(seconds[k + 1] - seconds[k]) / (long - short) for k in (0, 2)]


def queries_at(states: int, length: int) -> Iterator[Result]:
    p, y = simulate(states, length)
    size = f"K={states}, T={length:,}"
    yield Result(f"An EM iteration, {size}", "hmmlearn", 1.5, *em_iteration(p, y))
    # Scaling is hmmlearn's faster way to smooth. Its Viterbi always works in logarithms.
    peer = hmmlearn_at(p, "scaling")
    pairs = {
        "Smoothing": (jax.jit(lambda p, y: law(p, length).smooth(y).probs), peer.predict_proba),
        "Viterbi": (jax.jit(lambda p, y: law(p, length).viterbi(y).states), peer.predict),
    }
    for name, (own, theirs) in pairs.items():
        sides = partial(own, p, y), partial(theirs, y[:, None])
        require_agreement(*(side() for side in sides))
        yield Result(f"{name}, {size}", "hmmlearn", 1.5, *in_turns(*sides))


def queries() -> Iterator[Result]:
    for states in (3, 16):
        yield from queries_at(states, 10_000)
