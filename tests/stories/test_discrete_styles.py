"""Discrete stories in the many ways that people write them, against the sum over every path."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers, sample
from numpyro.contrib.control_flow import scan
from numpyro.ops.indexing import Vindex
from story_oracles import marginal, require_enumerated

pytestmark = pytest.mark.usefixtures("float64")

RNG = np.random.default_rng(0)
P = {"a": RNG.normal(size=(2, 2)), "b": RNG.normal(size=(2, 2, 2)), "mean": np.array([-0.5, 1.0]), "slope": 0.4}
Y, X = RNG.normal(size=4), RNG.normal(size=4)
GAPPED, PAIRS = np.where([0, 1, 0, 0], np.nan, Y), RNG.normal(size=(4, 2))
STYLES = {}


def style(y=Y, **choices):
    def register(story):
        STYLES[story.__name__] = story, y, {"z": 2, "w": 2, "z0": 2, "z1": 2} | choices
        return story

    return register


def move(logits):
    return dist.Categorical(jax.nn.softmax(logits))


@style(GAPPED)
def plain(p, y):
    def step(z, value):
        z = sample("z", move(p["a"][z]))
        sample("y", dist.Normal(p["mean"][z], 0.7), obs=value)
        return z, None

    scan(step, jnp.array(0), y)


@style(np.array([0, np.nan, 3, 1]))
def counts_by_time_index(p, y):
    def step(z, t):
        z = sample("z", dist.Bernoulli(logits=p["a"][0, z] + p["slope"] * t), infer={"enumerate": "parallel"})
        sample("y", dist.Poisson(jnp.exp(p["mean"][z] + jnp.asarray(X)[t])), obs=jnp.asarray(y)[t])
        return z, z

    return scan(step, sample("z0", dist.Bernoulli(0.3)), jnp.arange(len(y)))


@style()
def first_step_before_the_loop(p, y):
    z0 = sample("z0", move(p["b"][0, 0]))
    sample("y0", dist.Normal(p["mean"][z0], 1.5), obs=y[0])

    def step(z, value):
        z = sample("z", move(p["a"][z]))
        sample("y", dist.Normal(p["mean"][z], 0.7), obs=value)
        return z, None

    scan(step, z0, y[1:])


@style()
def emits_then_moves(p, y):
    def step(z, value):
        sample("y", dist.StudentT(4, p["mean"][z], 0.7), obs=value)
        return sample("z", move(p["a"][z])), None

    scan(step, sample("z0", move(p["b"][0, 0])), y)


@style()
def second_order_in_an_array(p, y):
    def step(past, value):
        z = sample("z", move(Vindex(p["b"])[past[0], past[1]]))
        sample("y", dist.Normal(p["mean"][z], 0.7), obs=value)
        return jnp.roll(past, -1).at[1].set(z), None

    scan(step, jnp.array([sample("z0", move(p["a"][0])), sample("z1", move(p["a"][1]))]), y, history=2)


@style(PAIRS)
def coupled_chains_and_two_sites(p, y):
    def step(carry, value):
        w = sample("w", move(p["a"][carry["w"]]))
        z = sample("z", move(p["b"][w, carry["z"]]))
        sample("u", dist.Normal(p["mean"][z] + w, 0.7), obs=value[0])
        sample("v", dist.Laplace(p["slope"] * w + carry["last"][0] * carry["last"][1], 1.0), obs=value[1])
        return {"w": w, "z": z, "last": value}, None

    scan(step, {"w": 0, "z": 1, "last": jnp.zeros(2)}, y)


@style()
def a_vector_of_chains(p, y):
    def step(z, value):
        z = sample("z", dist.Bernoulli(logits=p["a"][jnp.arange(2), z]).to_event(1))
        sample("y", dist.Normal(p["mean"] @ z, 0.7), obs=value)
        return z, None

    scan(step, jnp.zeros(2, int), y)


@style(GAPPED, part=3)
def mixture_within_a_step(p, y):
    def step(z, value):
        z = sample("z", move(p["a"][z]))
        part = sample("part", dist.Categorical(logits=p["slope"] * z * jnp.arange(3)))
        sample("y", dist.Normal(p["mean"][z] + part, 0.7), obs=value)
        return z, None

    scan(step, 0, y)


class Carry(NamedTuple):
    state: int
    previous: float
    time: int


@style()
def hamilton_with_a_counter(p, y):
    def step(carry, value):
        z = sample("z", move(p["a"][carry.state] * carry.previous))
        mean = p["mean"][z] + p["slope"] * (carry.previous - p["mean"][carry.state]) + 0.1 * carry.time
        return Carry(z, sample("y", dist.Normal(mean, 0.7), obs=value), carry.time + 1), None

    scan(step, Carry(0, y[0], 0), y[1:])


@style()
def conditioned_reversed_and_scaled(p, y):
    def step(z, x):
        z = sample("z", move(p["a"][z] * x))
        with handlers.scale(scale=0.5):
            sample("y", dist.Normal(numpyro.deterministic("centre", p["mean"][z]), 0.7))
        numpyro.factor("penalty", -p["slope"] * z)
        return z, None

    with handlers.condition(data={"y": y}):
        scan(step, 0, X, reverse=True)


@style()
def masked_and_scaled_around(p, y):
    with handlers.mask(mask=np.array([True, False, True, True])), handlers.scale(scale=1.5):
        plain(p, y)


@style(PAIRS)
def plate_with_lengths(p, y):
    def step(carry, value):
        z, t = carry
        with numpyro.plate("sequences", 2), handlers.mask(mask=t < np.array([4, 2])):
            z = sample("z", move(p["a"][z]))
            sample("y", dist.Normal(p["mean"][z] + p["b"][0, 0], 0.7), obs=value)
        return (z, t + 1), None

    with numpyro.plate("sequences", 2):
        z0 = sample("z0", move(p["b"][1, 1]))
    scan(step, (z0, 0), y)


@style(PAIRS)
def plate_whose_members_interact(p, y):
    def step(z, value):
        with numpyro.plate("sequences", 2):
            z = sample("z", move(p["a"][z[::-1]]))
            sample("y", dist.Normal(p["mean"][z], 0.7), obs=value)
        return z, None

    scan(step, jnp.zeros(2, int), y)


@style(np.where([[0, 0], [1, 1], [0, 0], [0, 0]], np.nan, PAIRS))
def no_memory(p, y):
    def step(_, value):
        z = sample("z", move(p["a"][0]))
        sample("y", dist.MultivariateNormal(p["b"][0, z], jnp.eye(2) + 0.3 * z), obs=value)
        return None, None

    scan(step, None, y, history=0)


@style(GAPPED)
def observed_after_the_loop(p, y):
    _, path = scan(lambda z, _: (sample("z", move(p["a"][z])),) * 2, 0, None, length=len(y))
    with numpyro.plate("time", len(y)):
        sample("y", dist.Normal(p["mean"][path] + p["slope"] * X, 0.7), obs=y)


@pytest.mark.slow
def test_a_gap_in_a_visible_chain_is_summed_over():
    def story(p, y):
        def step(previous, value):
            sample("y", move(jnp.asarray(p["a"])[previous.astype(int)]), obs=value)
            return value, None

        scan(step, y[0], y[1:])

    def ours(y):
        total, site = marginal(story, P, y)
        return total, site["fn"].smooth(site["value"]).probs

    moves = np.asarray(jax.nn.softmax(P["a"]))
    total, probs = jax.jit(ours)(np.array([0, 1, np.nan, 0, 0]))
    np.testing.assert_allclose(total, np.log(moves[0, 1] * (moves @ moves)[1, 0] * moves[0, 0]), rtol=1e-12)
    np.testing.assert_allclose(probs[1], moves[1] * moves[:, 0] / (moves @ moves)[1, 0], rtol=1e-12)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow if k else ()) for k, name in enumerate(STYLES)]
)
def test_a_style_gives_the_sum_over_every_path(name):
    story, y, choices = STYLES[name]
    # Past the end of its mask a sequence moves on by the story's laws, where the sum over paths has no law at all.
    require_enumerated(story, P, y, choices, steps=slice(2 if name == "plate_with_lengths" else None))
