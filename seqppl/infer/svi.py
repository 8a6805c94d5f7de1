"""Variational inference with NumPyro's autoguides, in coordinates whitened at the best mode."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import SVI, Trace_ELBO, autoguide, init_to_feasible

from seqppl.density.program import Program
from seqppl.density.target import Target
from seqppl.infer.estimate import Estimate, Task
from seqppl.infer.mcmc.sampling import APPRECIABLE_MASS, estimate_from, locate_modes
from seqppl.infer.mcmc.weighing import Regions, Run, Weighed
from seqppl.infer.minibatch import minibatches
from seqppl.infer.optimise.lbfgs import MAX_DENSE
from seqppl.infer.optimise.modes import Metric
from seqppl.runtime.compiling import as_key, compiled, for_all, over_draws, random_keys

GUIDES = {
    "full": autoguide.AutoMultivariateNormal,
    "diagonal": autoguide.AutoDiagonalNormal,
    "low_rank": autoguide.AutoLowRankMultivariateNormal,
}
_ROUND = 100
_PARTICLES = 4
# Each rate is kept until the ELBO stops rising by more than its own noise.
_LEARNING_RATES = (0.03, 0.01, 0.003, 0.001)
_WEIGHED_DRAWS = 4000


def _machinery(target: Target, metric: Metric, guide: type, rate: Any) -> tuple[SVI, Any]:
    def standard_normal() -> Any:
        return numpyro.sample("u", dist.Normal().expand((target.size,)).to_event(1))

    def model(target: Target) -> None:
        u = numpyro.sample("u", dist.Normal().expand((target.size,)).to_event(1).mask(False))
        with numpyro.handlers.block():
            density = target.log_posterior(metric.position(u))
        numpyro.factor("posterior", density)

    # A guide needs only the shapes from its model, and a cheap stand-in spares compiling the real one again.
    scale = {"init_scale": 0.8} if guide in GUIDES.values() else {}
    approximation = guide(lambda _: standard_normal(), init_loc_fn=init_to_feasible, **scale)
    svi = SVI(model, approximation, numpyro.optim.Adam(rate), Trace_ELBO(_PARTICLES, vectorize_particles=False))
    return svi, svi.init(jax.random.key(0), target)


@compiled
def _begin(target: Target, metric: Metric, guide: type) -> Any:
    return _machinery(target, metric, guide, 0.0)[1].optim_state


@compiled
def _round(
    target: Target, batches: Any, metric: Metric, state: Any, rate: Any, key: Any, picks: Any, guide: type
) -> Any:
    svi, fresh = _machinery(target, metric, guide, rate)

    def step(state: Any, pick: Any) -> Any:
        return svi.stable_update(state, target if batches is None else _on_batch(target, batches, pick))

    final, losses = jax.lax.scan(step, fresh._replace(optim_state=state, rng_key=as_key(key)), picks)
    return final.optim_state, losses


def _on_batch(target: Target, batches: Program, pick: Any) -> Target:
    batch = jax.tree.map(lambda stack: stack[pick], (batches.y, batches.inputs, batches.starts))
    return replace(target, batch=(replace(batches, y=batch[0], inputs=batch[1], starts=batch[2]), len(batches.y)))


@over_draws
def _draw(shared: tuple[Target, Metric, Any], key: Any, guide: type) -> tuple[Any, Any]:
    """A draw from the guide, and the logarithm of its importance weight."""
    target, metric, state = shared
    svi, fresh = _machinery(target, metric, guide, 0.0)
    seeded = numpyro.handlers.seed(svi.guide, as_key(key))
    log_guide, trace = numpyro.infer.util.log_density(
        seeded, (target,), {}, svi.get_params(fresh._replace(optim_state=state))
    )
    z = metric.position(trace["u"]["value"])
    return z, target.log_posterior(z) - log_guide


def variational(
    task: Task,
    *,
    draws: int,
    guide: str | type | None = None,
    batch_size: int | None = None,
    max_iterations: int = 20_000,
) -> Estimate:
    guide = guide or ("full" if task.target.size <= MAX_DENSE else "diagonal")
    family = GUIDES.get(guide, guide) if isinstance(guide, str) else guide
    if not (isinstance(family, type) and issubclass(family, autoguide.AutoGuide)):
        raise ValueError(
            f"guide must be one of {', '.join(map(repr, GUIDES))}, or a NumPyro AutoGuide class; got {guide!r}."
        )
    batches = None if batch_size is None else jax.device_put(minibatches(task, batch_size))
    # With minibatches the search for modes sees one of them, standing in for all.
    landscape = locate_modes(task, task.target if batches is None else _on_batch(task.target, batches, 0))
    target, metric = replace(landscape.target, batch=None), landscape.modes[0].metric
    count = 1 if batches is None else len(batches.y)
    # A round visits every batch equally often, so that rounds can be compared step by step.
    picks = np.tile(np.arange(count), -(-_ROUND // count))
    rates = list(_LEARNING_RATES if batches is None else (0.1, *_LEARNING_RATES))
    state = _begin(target, metric, guide=family)
    elbo: list[np.ndarray] = []
    rounds_at_rate = 0
    with task.bar("SVI", None, leave=True) as bar:
        while rates and len(elbo) * len(picks) < max_iterations:
            state, losses = _round(
                target, batches, metric, state, rates[0], random_keys(task.rng, 1)[0], picks, guide=family
            )
            elbo.append(-np.asarray(losses))
            bar.update(len(picks))
            rounds_at_rate += 1
            if rounds_at_rate >= 3 and not _rose(elbo[-3], elbo[-1]):
                rates, rounds_at_rate = rates[1:], 0

    keys = random_keys(task.rng, max(draws, _WEIGHED_DRAWS))
    points, log_weights = for_all(_draw, (target, metric, state), keys, 50, guide=family)
    landscape, run = landscape._replace(target=target), Run(points[None, :draws], {})
    shares = np.bincount(Regions(landscape, landscape.modes).nearest(run.points[0]), minlength=len(landscape.modes))
    # One Gaussian cannot cover two modes.
    alone = sum(mode.mass >= APPRECIABLE_MASS for mode in landscape.modes) < 2
    estimate = estimate_from(task, landscape, Weighed(run, landscape.modes, shares / draws, alone))
    estimate.trace, estimate.log_weights = np.nanmean(elbo, 1), log_weights
    if rates:
        estimate.problems.append(
            "The ELBO was still rising at the last step. Raise max_iterations, or use method='nuts'."
        )
    return estimate


def _rose(before: np.ndarray, after: np.ndarray) -> bool:
    gains = (after - before)[np.isfinite(after - before)]
    return len(gains) < 2 or gains.mean() > gains.std() / np.sqrt(len(gains))
