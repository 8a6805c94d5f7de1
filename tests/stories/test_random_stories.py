"""Stories whose form is drawn at random, against the sum over every path or the dense Gaussian."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from numpyro import sample
from numpyro.contrib.control_flow import scan
from numpyro.infer.util import log_density
from story_oracles import require_dense, require_enumerated, require_same

flag = st.booleans()
seeds = st.integers(0, 2**32 - 1)


def drawn(count):
    # Each example is compiled, so a failure is reported as it was found.
    return settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


DISCRETE = st.fixed_dictionaries(
    {
        "seed": seeds,
        "sizes": st.sampled_from([(2,), (3,), (2, 2)]),
        "order": st.integers(1, 2),
        "coupled": flag,
        "covariate": flag,
        "reads_last_state": flag,
        "mixture": flag,
        "sampled_start": flag,
        "data": st.sampled_from(["whole", "gap", "fed back"]),
    }
)


def check_discrete(seed, sizes, order, coupled, covariate, reads_last_state, mixture, sampled_start, data):
    rng, length = np.random.default_rng(seed), 3
    p = {f"moves{k}": rng.normal(size=(size, 5)) for k, size in enumerate(sizes)} | {"weights": rng.normal(size=6)}
    y, x = rng.normal(size=length), rng.normal(size=length)
    y[rng.integers(length)] += np.nan if data == "gap" else 0

    def story(p, y):
        def step(carry, inputs):
            (pasts, last), (value, u), now = carry, inputs, []
            for k, past in enumerate(pasts):
                other = now[0] if coupled and k else 0
                features = jnp.array([1, past[0], past[-1] * past[0], other + last, u * covariate])
                now.append(sample(f"z{k}", dist.Categorical(logits=p[f"moves{k}"] @ features)))
            part = sample("part", dist.Bernoulli(logits=p["weights"][0] * now[0])) if mixture else 0
            earlier = pasts[0][0] if reads_last_state else 0
            sample(
                "y", dist.Normal(p["weights"] @ jnp.array([now[0], now[-1], part, earlier, last, 1]), 0.8), obs=value
            )
            return (
                [(z, *past[:-1]) for z, past in zip(now, pasts, strict=True)],
                value if data == "fed back" else last,
            ), None

        def first(k):
            return sample(f"first{k}", dist.Categorical(logits=p[f"moves{k}"][:, 0])) if sampled_start else 1

        scan(step, ([(first(k), *[0] * (order - 1)) for k in range(len(sizes))], 0.0), (y, x if covariate else 0 * x))

    choices = {"part": 2} | {f"{name}{k}": size for k, size in enumerate(sizes) for name in ("z", "first")}
    with jax.enable_x64(True):
        require_enumerated(story, p, y, choices)


GAUSSIAN = st.fixed_dictionaries(
    {
        "seed": seeds,
        "states": st.integers(1, 2),
        "outputs": st.integers(1, 2),
        "correlated": flag,
        "second_site": flag,
        "running_sum": flag,
        "time_varying": flag,
        "fed_back": flag,
        "sampled_start": flag,
        "gaps": flag,
    }
)


def check_gaussian(
    seed, states, outputs, correlated, second_site, running_sum, time_varying, fed_back, sampled_start, gaps
):
    rng, length = np.random.default_rng(seed), 4
    shapes = {
        "A": (states, states),
        "B": (states, outputs),
        "C": (outputs, states),
        "L": (states, states),
        "b": (states,),
    }
    p = {name: 0.6 * rng.normal(size=shape) for name, shape in shapes.items()} | {"sd": rng.uniform(0.5, 1, outputs)}
    y = np.where(gaps & (rng.random((length, outputs)) < 0.3), np.nan, rng.normal(size=(length, outputs)))

    def story(p, y):
        def step(carry, value):
            gain = jnp.cos(carry["t"]) if time_varying else 1
            mean = gain * p["A"] @ carry["x"] + p["b"] + p["B"] @ carry["last"]
            spread = p["L"] @ p["L"].T + jnp.eye(states) * gain**2 + 0.1
            x = sample("x", dist.MultivariateNormal(mean, spread) if correlated else dist.Normal(mean, 0.7).to_event(1))
            shock = sample("shock", dist.Normal(x[0] * gain, p["sd"][0])) if second_site else 0
            total = carry["total"] + x.sum() if running_sum else carry["total"]
            value = sample("y", dist.Normal(p["C"] @ x + shock + total, p["sd"] + gain**2).to_event(1), obs=value)
            return {"x": x, "t": carry["t"] + 1, "total": total, "last": value if fed_back else carry["last"]}, None

        first = sample("first", dist.Normal(p["b"], 2).to_event(1)) if sampled_start else p["b"]
        scan(step, {"x": first, "t": 0, "total": 0.5, "last": jnp.ones(outputs)}, y)

    with jax.enable_x64(True):
        require_dense(story, p, y)


DIRECT = st.fixed_dictionaries(
    {
        "seed": seeds,
        "lags": st.integers(1, 3),
        "family": st.sampled_from(["normal", "student", "poisson"]),
        "garch": flag,
    }
)


def check_direct(seed, lags, family, garch):
    rng = np.random.default_rng(seed)
    p, y = {"ar": 0.3 * rng.normal(size=lags), "memory": rng.uniform(0.1, 0.4, 3)}, rng.poisson(2, 8) * 1.0

    def story(p, y):
        def step(carry, value):
            past, variance = carry
            mean = p["ar"] @ past
            laws = {"normal": dist.Normal(mean, variance**0.5), "student": dist.StudentT(4, mean, variance**0.5)}
            sample("y", laws.get(family, dist.Poisson(jnp.exp(mean) + variance)), obs=value)
            variance = p["memory"] @ jnp.array([1, (value - mean) ** 2, variance]) if garch else variance
            return (jnp.append(value, past[:-1]), variance), None

        scan(step, (y[:lags], 1.0), y[lags:])

    with jax.enable_x64(True):
        require_same(story, p, y, lambda p: (log_density(story, (p, jnp.asarray(y)), {}, {})[0], None), None)


@pytest.mark.slow
@drawn(4)
@given(DISCRETE)
def test_a_random_discrete_story(form):
    check_discrete(**form)


@pytest.mark.slow
@drawn(3)
@given(GAUSSIAN)
def test_a_random_gaussian_story(form):
    check_gaussian(**form)


@pytest.mark.slow
@drawn(3)
@given(DIRECT)
def test_a_random_story_with_no_latent_path(form):
    check_direct(**form)


@pytest.mark.study
@drawn(8)
@given(DISCRETE, GAUSSIAN, DIRECT)
def test_many_random_stories(discrete, gaussian, direct):
    check_discrete(**discrete)
    check_gaussian(**gaussian)
    check_direct(**direct)
