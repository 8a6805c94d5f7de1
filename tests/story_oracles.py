"""A story's marginal from NumPyro's own joint density: summed over every path, or as a dense Gaussian."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.infer.util import compute_log_probs, log_density

from seqppl.marginalize import marginalize


def latent_sites(story, *args):
    found = {}

    def run():
        trace = handlers.trace(handlers.seed(story, 0)).get_trace(*args)
        found.update(
            {name: site for name, site in trace.items() if site["type"] == "sample" and not site["is_observed"]}
        )

    jax.eval_shape(run)
    return found


def enumerated(story, p, y, choices):
    """The log marginal, and each latent site's probabilities as [..., choice]. Terms of a missing value are dropped."""
    shapes = {name: site["value"].shape for name, site in latent_sites(story, p, jnp.nan_to_num(y)).items()}
    cells = [range(choices[name]) for name, shape in shapes.items() for _ in range(math.prod(shape))]
    table = np.split(
        np.array(list(itertools.product(*cells))), np.cumsum([math.prod(s) for s in shapes.values()])[:-1], 1
    )
    paths = {name: part.reshape(-1, *shape) for (name, shape), part in zip(shapes.items(), table, strict=True)}

    def joint(path):
        terms, _ = compute_log_probs(story, (p, jnp.nan_to_num(y, nan=1)), {}, path, sum_log_prob=False)
        if np.isnan(y).any():
            terms["y"] = jnp.where(np.isnan(y).reshape(*terms["y"].shape, -1).all(-1), 0, terms["y"])
        return sum(term.sum() for term in terms.values())

    joints = jax.vmap(joint)(paths)
    weights = jax.nn.softmax(joints)
    probs = {name: jnp.tensordot(weights, jax.nn.one_hot(path, choices[name]), 1) for name, path in paths.items()}
    return jax.nn.logsumexp(joints), probs


def dense(story, p, y):
    """The log marginal, and each latent site's mean and variance. A missing value is one more latent."""
    gaps = np.isnan(y)
    sites = latent_sites(story, p, jnp.nan_to_num(y))
    zeros, unravel = ravel_pytree(
        ({name: jnp.zeros(site["value"].shape) for name, site in sites.items()}, jnp.zeros(gaps.sum()))
    )

    def joint(vector):
        path, missing = unravel(vector)
        return log_density(story, (p, jnp.asarray(np.nan_to_num(y)).at[np.nonzero(gaps)].set(missing)), {}, path)[0]

    slope, precision = jax.grad(joint)(zeros), -jax.hessian(joint)(zeros)
    cov = jnp.linalg.inv(precision)
    total = (
        joint(zeros) + (slope @ cov @ slope + len(zeros) * math.log(2 * math.pi) - jnp.linalg.slogdet(precision)[1]) / 2
    )
    return total, (unravel(cov @ slope)[0], unravel(jnp.diag(cov))[0])


def marginal(story, p, y):
    """Ours: the log marginal, and the site that stands for the scan."""
    total, trace = log_density(marginalize(story), (p, y), {}, {})
    return total, next(site for site in trace.values() if hasattr(site.get("fn"), "structure"))


def by_name(site):
    """The smoothed states under the story's own names, with time first."""
    law = site["fn"]
    names, sizes = zip(*law.structure.states, strict=True)
    result = law.smooth(site["value"])
    if law.state_kind == "discrete":
        joint = jnp.moveaxis(result.probs, -2, 0)
        joint = joint.reshape(*joint.shape[:-1], *sizes)
        axes = range(-len(sizes), 0)
        return {
            name: joint.sum([other for other in axes if other != axis]) for name, axis in zip(names, axes, strict=True)
        }
    parts = (jnp.moveaxis(part, -2, 0) for part in (result.mean, jnp.diagonal(result.cov, 0, -2, -1)))
    return tuple(dict(zip(names, jnp.split(part, np.cumsum(sizes)[:-1], -1), strict=True)) for part in parts)


def require_same(story, p, y, oracle, compared):
    """The density, its gradient in `p`, and what `compared(our states, the oracle's)` pairs up."""

    def ours(p, y):
        total, site = marginal(story, p, y)
        return total, by_name(site) if site["fn"].hidden else None

    (total, states), gradient = jax.jit(jax.value_and_grad(ours, has_aux=True))(p, y)
    (expected, truth), expected_gradient = jax.jit(jax.value_and_grad(oracle, has_aux=True))(p)
    np.testing.assert_allclose(total, expected, rtol=1e-9, equal_nan=False)
    for name in p:
        np.testing.assert_allclose(
            gradient[name], expected_gradient[name], rtol=1e-6, atol=1e-8, equal_nan=False, err_msg=name
        )
    pairs = [] if states is None else list(compared(states, truth))
    assert pairs or states is None
    for found, wanted in pairs:
        np.testing.assert_allclose(np.ravel(found[-len(wanted) :]), np.ravel(wanted), atol=1e-8, equal_nan=False)


def require_enumerated(story, p, y, choices, steps=slice(None)):
    """`steps` picks the oracle's rows that ours begin with, where that is not all of them."""

    def compared(states, truth):
        for name, probs in states.items():
            site, _, cell = name.partition("[")
            wanted = (truth[site][:, int(cell[:-1])] if cell else truth[site])[steps]
            yield probs[: steps.stop], wanted

    require_same(story, p, y, lambda p: enumerated(story, p, y, choices), compared)


def require_dense(story, p, y):
    def compared(states, truth):
        return [
            (own[name], theirs[name])
            for own, theirs in zip(states, truth, strict=True)
            for name in own.keys() & theirs.keys()
        ]

    require_same(story, p, y, lambda p: dense(story, p, y), compared)
