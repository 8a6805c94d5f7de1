"""Stories written with `scan`, beside the distributions that they become, NumPyro's enumeration and dynestyx."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from fresh import in_fresh_process
from numpyro.contrib import funsor
from numpyro.contrib.control_flow import scan
from numpyro.infer.util import log_density
from timing import Result, gradient_of, in_turns, require_agreement

import seqppl
from seqppl.distributions import HiddenMarkov, LinearGaussian

Parameters = dict[str, Any]
LENGTH = 10_000
# A story may take 1.3 times as long as its distribution, and its whole fit 1.5 times as long as the zoo's.
AS_BY_HAND, AS_THE_ZOO = round(1 / 1.3, 2), round(1 / 1.5, 2)


def regimes(p: Parameters, y: Any) -> None:
    def step(state: Any, value: Any) -> tuple[Any, None]:
        state = numpyro.sample("state", dist.Categorical(p["transition"][state]), infer={"enumerate": "parallel"})
        numpyro.sample("y", dist.Normal(p["mean"][state], p["sd"][state]), obs=value)
        return state, None

    scan(step, 0, y)


def hidden_markov(p: Parameters, length: int) -> HiddenMarkov:
    return HiddenMarkov(p["transition"][0], p["transition"], dist.Normal(p["mean"], p["sd"]), length=length)


def system(p: Parameters, y: Any) -> None:
    def step(x: Any, value: Any) -> tuple[Any, None]:
        x = numpyro.sample("x", dist.Normal(p["A"] @ x, p["q"]).to_event(1))
        numpyro.sample("y", dist.Normal(p["C"] @ x, p["r"]).to_event(1), obs=value)
        return x, None

    scan(step, jnp.zeros_like(p["q"]), y)


def linear_gaussian(p: Parameters, length: int) -> LinearGaussian:
    q, r = jnp.diag(p["q"] ** 2), jnp.diag(p["r"] ** 2)
    return LinearGaussian(jnp.zeros(len(q)), q, p["A"], q, p["C"], r, length=length)


def marginal(story: Callable[..., None], p: Parameters, y: Any) -> Any:
    return log_density(seqppl.marginalize(story), (p, y), {}, {})[0]


def by_enumeration(p: Parameters, y: Any) -> Any:
    return funsor.log_density(funsor.enum(regimes, -1), (p, y), {}, {})[0]


def by_dynestyx(p: Parameters, y: Any) -> Any:
    import dynestyx
    from dynestyx.inference.configs.filter import HMMConfig, KFConfig

    def model() -> None:
        if "transition" in p:
            filtering, dynamics = (
                HMMConfig(),
                dynestyx.DynamicalModel(
                    initial_condition=dist.Categorical(p["transition"][0]),
                    state_evolution=lambda x, u, t_now, t_next: dist.Categorical(p["transition"][x]),
                    observation_model=lambda x, u, t: dist.Normal(p["mean"][x], p["sd"][x]),
                    control_dim=0,
                ),
            )
        else:
            q, r = jnp.diag(p["q"] ** 2), jnp.diag(p["r"] ** 2)
            filtering, dynamics = KFConfig(), dynestyx.LTI_discrete(p["A"], q, p["C"], r, initial_cov=q)
        with dynestyx.Filter(filtering):
            dynestyx.sample("y", dynamics, obs_times=jnp.arange(float(len(y))), obs_values=y)

    return log_density(model, (), {}, {})[0]


def _works() -> Iterator[tuple[str, Any, Any, Parameters, float | None]]:
    rng = np.random.default_rng(0)
    for states, target in ((3, 5), (16, 100)):
        transition = 0.8 * np.eye(states) + 0.2 * rng.dirichlet(np.ones(states), states)
        p = {"transition": transition, "mean": np.arange(float(states)), "sd": np.full(states, 0.7)}
        yield f"HMM story, K={states}", regimes, hidden_markov, p, target
    for states, outputs in ((1, 1), (4, 2)):
        p = {"A": 0.95 * np.linalg.qr(rng.normal(size=(states, states)))[0], "C": rng.normal(size=(outputs, states))}
        p |= {"q": np.full(states, 0.3), "r": np.ones(outputs)}
        yield f"LDS story ({states}, {outputs})", system, linear_gaussian, p, None


def gradients() -> Iterator[Result]:
    for work, story, law, p, target in _works():
        y = np.asarray(law(p, LENGTH).sample(jax.random.key(0)))
        own = gradient_of(partial(marginal, story), p, y)
        peers = {"The distribution by hand": (lambda p, y, law=law: law(p, len(y)).log_prob(y), AS_BY_HAND)}
        peers |= {"NumPyro's enumeration": (by_enumeration, target)} if target else {}
        for name, (function, wanted) in peers.items():
            peer = gradient_of(function, p, y)
            require_agreement(own(), peer())
            yield Result(f"{work}, T={LENGTH:,}", name, wanted, *in_turns(own, peer))


def beside_dynestyx() -> Iterator[Result]:
    """On shorter data, since dynestyx traces a Python loop over the steps. Its Kalman filter adds a jitter."""
    if not find_spec("dynestyx"):
        return
    # Its import makes arrays, which would leak from a traced function.
    import_module("dynestyx")
    for work, story, law, p, _ in _works():
        y = np.asarray(law(p, 1000).sample(jax.random.key(0)))
        own, peer = gradient_of(partial(marginal, story), p, y), gradient_of(by_dynestyx, p, y)
        require_agreement(own(), peer(), 1e-4)
        yield Result(f"{work}, T=1,000", "dynestyx", 1, *in_turns(own, peer))


def local_level(y: Any) -> None:
    level_sd = numpyro.sample("level_sd", dist.HalfNormal(y.std()))
    observation_sd = numpyro.sample("observation_sd", dist.HalfNormal(y.std()))

    def step(level: Any, value: Any) -> tuple[Any, None]:
        level = numpyro.sample("level", dist.Normal(level, level_sd))
        numpyro.sample("y", dist.Normal(level, observation_sd), obs=value)
        return level, None

    scan(step, numpyro.sample("first", dist.Normal(y.mean(), 10 * y.std())), y)


def _nile_seconds(as_story: bool) -> float:
    nile, began = seqppl.datasets.load("nile"), time.perf_counter()
    fit = seqppl.fit(local_level if as_story else seqppl.zoo.Structural(), nile, progress=False)
    if fit.problems:
        raise AssertionError(fit.warning)
    return time.perf_counter() - began


def nile() -> Iterator[Result]:
    """The default posterior with nothing compiled beforehand: the median of three fresh processes each."""
    seconds = np.median([[in_fresh_process(_nile_seconds, side)[0] for side in (True, False)] for _ in range(3)], 0)
    yield Result("The Nile's posterior, as a story", "zoo.Structural", AS_THE_ZOO, *seconds)
