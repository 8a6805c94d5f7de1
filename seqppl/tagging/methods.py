"""The ways to fit a tagger. Each gives an `Estimate`."""

import sys
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from scipy.special import ndtri
from tqdm import tqdm

from seqppl.arguments import require_choice
from seqppl.infer.estimate import Estimate
from seqppl.infer.mcmc.nuts import Chains
from seqppl.infer.optimise.laplace import INTERVAL
from seqppl.tagging import queries, variational
from seqppl.tagging.corpus import Corpus
from seqppl.tagging.owlqn import OptimisationResult, owlqn
from seqppl.tagging.posterior import MAX_DENSE, Posterior, SamplerTarget, unflatten
from seqppl.zoo.base import Values
from seqppl.zoo.tagger import coordinate_form

MAX_FOR_NUTS = 5_000
# The limit on parameters x draws that SVI keeps.
MAX_KEPT = 20_000_000
_TOLERANCE = 1e-7  # in nats a token
_MAX_ITERATIONS = 2000


@dataclass(frozen=True)
class Job:
    model: Any
    corpus: Corpus
    rng: np.random.Generator
    progress: bool

    def bar(self, description: str, total: int | None = None) -> tqdm:
        return tqdm(total=total, desc=description, disable=not self.progress, file=sys.stderr)


def _one_draw(values: Values) -> Values:
    return {name: value[None, None] for name, value in values.items()}


def _find_mode(job: Job, posterior: Posterior, tolerance: float, max_iterations: int) -> OptimisationResult:
    l1_weights = posterior.l1_weights

    def smooth_part(z: np.ndarray) -> tuple[float, np.ndarray]:
        if l1_weights is None:
            return posterior(z)
        (likelihood, gradient), (prior, prior_gradient) = posterior.log_likelihood(z), posterior.log_prior(z)
        return likelihood + prior + l1_weights @ np.abs(z), gradient + np.where(l1_weights > 0, 0, prior_gradient)

    start, in_all = np.zeros(posterior.size), tolerance * len(job.corpus.tags)
    with job.bar("MAP") as bar:
        return owlqn(smooth_part, start, posterior.diagonal_curvature, l1_weights, in_all, max_iterations, bar.update)


def posterior_mode(job: Job, *, tolerance: float = _TOLERANCE, max_iterations: int = _MAX_ITERATIONS) -> Estimate:
    posterior = Posterior(job.model, job.corpus)
    mode, trace, converged = _find_mode(job, posterior, tolerance, max_iterations)
    estimate = Estimate(_one_draw(unflatten(mode, posterior.tags)), trace=trace)
    estimate.numbers = {
        "log_likelihood": posterior.log_likelihood(mode)[0],
        "log_prior": posterior.log_prior(mode)[0],
        "iterations": len(trace) - 1,
    }
    if not converged:
        estimate.problems.append(f"The optimiser had not settled after {len(trace) - 1} steps. Raise max_iterations.")
    elif posterior.normal and posterior.size <= MAX_DENSE:
        sd = np.linalg.norm(posterior.metric(mode).factor, axis=1)
        bounds = {name: mode + sd * ndtri(share) for name, share in zip(("lower", "upper"), INTERVAL, strict=True)}
        estimate.errors = {name: unflatten(value, posterior.tags) for name, value in ({"sd": sd} | bounds).items()}
    return estimate


def approximate(job: Job, *, draws: int, guide: str | None = None, max_iterations: int = 5000) -> Estimate:
    posterior = Posterior(job.model, job.corpus)
    small = posterior.size <= MAX_DENSE
    guide = guide or ("full" if small else "diagonal")
    require_choice("guide", guide, ("full", "diagonal"))
    if guide == "full" and not small:
        raise ValueError(f"guide='full' is for at most {MAX_DENSE} parameters, and there are {posterior.size:,}.")
    metric = posterior.metric(_find_mode(job, posterior, 100 * _TOLERANCE, _MAX_ITERATIONS).point)
    with job.bar("SVI") as bar:
        fitted, elbo, settled = variational.approximate(
            posterior, metric, job.rng, full=guide == "full", max_iterations=max(max_iterations, 1), bar=bar
        )
    kept = min(draws, max(MAX_KEPT // posterior.size // 2 * 2, 4))
    estimate = Estimate(unflatten(variational.draw(fitted, job.rng, kept)[None], posterior.tags), trace=elbo)
    estimate.log_weights = variational.log_weights(posterior, fitted, job.rng, 2000 if small else 200)
    estimate.numbers = {"draws_asked_for": draws}
    if not settled:
        estimate.problems.append("The ELBO was still rising at the last step. Raise max_iterations.")
    return estimate


def sample(job: Job, *, chains: int, warmup: int | None, draws: int, target_accept: float = 0.8) -> Estimate:
    corpus, posterior = job.corpus, Posterior(job.model, job.corpus)
    if posterior.size > MAX_FOR_NUTS:
        raise ValueError(
            f"{job.model} has {posterior.size:,} parameters on this data, and the limit for NUTS is "
            f"{MAX_FOR_NUTS:,}. Use method='map' or 'svi', or fewer features."
        )
    if not 0 < target_accept < 1:
        raise ValueError(f"target_accept must be between 0 and 1; got {target_accept!r}.")
    metric = posterior.metric(_find_mode(job, posterior, _TOLERANCE, _MAX_ITERATIONS).point)
    arrays = posterior.priors, coordinate_form(corpus.matrix), corpus.tags, corpus.starts
    target = jax.device_put(SamplerTarget(arrays, job.model.chain, corpus.complete, posterior.tags, posterior.size))
    sampler = Chains(target, metric, chains, job.rng)
    with job.bar("NUTS", None if warmup is None else chains * (warmup + draws)) as bar:
        sampler.warm_up("", warmup, target_accept, bar)
        points, stats = sampler.sample(draws, 1, bar)
    return Estimate(unflatten(points, posterior.tags), stats, numbers={"target_accept": target_accept})


def count(job: Job, *, tolerance: float = 1e-4, max_iterations: int = 500) -> Estimate:
    """The mode of an `HMMTagger`: smoothed counts, and where tags are missing, EM on their expected values."""
    model, corpus, estimate = job.model, job.corpus, Estimate({})

    def from_counts(probs: np.ndarray, moves: np.ndarray) -> Values:
        counts = {"initial": probs[corpus.starts].sum(0), "transition": moves, "emission": (corpus.matrix.T @ probs).T}
        counts = {name: value + model.scales[name] for name, value in counts.items()}
        return {name: value / value.sum(-1, keepdims=True) for name, value in counts.items()}

    probs = (corpus.tags[:, None] == np.arange(corpus.tag_count)).astype(float)
    values = from_counts(probs, probs[:-1].T @ (probs[1:] * ~corpus.starts[1:, None]))
    change, iterations = 0.0 if corpus.complete else np.inf, 0
    while change > tolerance and iterations < max_iterations:
        blocks = [
            (np.asarray(each), np.asarray(pairs).sum(0))
            for each, pairs in corpus.ask(model, values, queries.path_posterior, given_tags=True)
        ]
        before, probs = probs, corpus.joined([each for each, _ in blocks])
        values = from_counts(probs, np.sum([moves for _, moves in blocks], 0))
        change, iterations = np.abs(probs - before).sum(1).mean(), iterations + 1
    if change > tolerance:
        estimate.problems.append(f"EM had not settled after {iterations} steps. Raise max_iterations.")
    likelihood = sum(map(float, corpus.ask(model, values, queries.log_prob, given_tags=True)))
    estimate.draws, estimate.numbers = _one_draw(values), {"log_likelihood": likelihood, "iterations": iterations}
    return estimate
