"""Measuring the error of an approximate likelihood by importance sampling, and correcting a fit for it.

Draws from the approximate posterior are weighted by an unbiased estimate of the exact likelihood over the approximate
one, as in Vihola, Helske and Franks (2020). A few draws first show whether the weights would differ at all.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import logsumexp, softmax

from seqppl.density.program import Program, sequence_sites
from seqppl.density.target import pick
from seqppl.distributions import SequenceDistribution
from seqppl.infer.estimate import Estimate, Task
from seqppl.runtime.compiling import as_key, for_all, over_draws, random_keys
from seqppl.zoo.base import Values

_PILOT_DRAWS, _RUNS = 16, 2
# The standard errors, in nats, that are aimed at for a point estimate, a pilot draw, and a draw that is weighted.
_POINT_ERROR, _PILOT_ERROR, _WEIGHT_ERROR = 0.002, 0.02, 0.3
# No more runs are added past so many particle steps, for a few draws and for all of them.
_PILOT_WORK, _WEIGHT_WORK = 1.5e7, 3e8
# Log weights with a smaller sd move no posterior mean by more than this share of its sd, the error of 400 draws.
_NEGLIGIBLE = 0.05
_MIN_EFFECTIVE_SHARE, _MAX_ERROR, _MAX_POINT_CORRECTION = 0.5, 0.25, 1.0


def _correctable(program: Program, values: Values) -> list[tuple[SequenceDistribution, Any]]:
    sites = sequence_sites(program.replay(values))
    return [(site["fn"], site["value"]) for site in sites if site["fn"].provides("log_correction")]


@over_draws
def _log_corrections(program: Program, draw: tuple[Values, Any], particles: int) -> Any:
    return sum(
        law.log_correction(jax.random.fold_in(as_key(draw[1]), k), y, particles, _RUNS).reshape(-1, _RUNS).sum(0)
        for k, (law, y) in enumerate(_correctable(program, draw[0]))
    )


class Measured(NamedTuple):
    corrections: np.ndarray  # for each draw, the log of the exact likelihood over the approximate one
    error: float  # their standard error
    spread: float  # their standard deviation, but for that error


def _measure(task: Task, values: Values, count: int, aim: float, work: float, report: Callable[[int], Any]) -> Measured:
    """Runs are doubled until the error is as small as the aim, or they cost too much."""
    program, rows = task.target.program, len(task.data.values)
    # The variance of a run grows with its length over its particles.
    particles = 64 << int(np.clip(np.log2(rows / 256), 0, 4))
    runs, repeats = np.empty((count, 0)), -(-_PILOT_DRAWS // (2 * count))
    while True:
        draws = pick(values, np.arange(count).repeat(repeats)), random_keys(task.rng, count * repeats)
        found = for_all(_log_corrections, program, draws, _PILOT_DRAWS // 2, particles=particles)
        runs = np.hstack([runs, found.reshape(count, -1)])
        report(found.size)
        repeats = runs.shape[1] // _RUNS
        error = float(np.sqrt(runs.var(1, ddof=1).mean() / runs.shape[1]))
        if not error > aim or 2 * runs.size * particles * rows > work:
            # From the means of the logarithms, which one lucky run moves less.
            spread = np.sqrt(np.maximum(runs.mean(1).var(ddof=int(count > 1)) - error**2, 0))
            return Measured(logsumexp(runs, 1) - np.log(runs.shape[1]), error, float(spread))


def _resampled(estimate: Estimate, log_weights: np.ndarray, rng: np.random.Generator) -> Estimate:
    """Systematic resampling within each chain, which keeps the order and so the meaning of r-hat and the ESS."""
    chains, draws = log_weights.shape
    ends = softmax(log_weights, 1).cumsum(1)
    chosen = np.stack([np.searchsorted(own, (np.arange(draws) + rng.random()) / draws) for own in ends])
    index = np.arange(chains)[:, None], chosen.clip(max=draws - 1)
    stats = pick(estimate.sample_stats, index)
    if "diverging" in stats:
        # A divergence counts against the run whatever its draw's weight, so it passes to the next draw that is kept.
        stats["diverging"] = np.zeros_like(stats["diverging"])
        for marks, own, diverged in zip(stats["diverging"], chosen, estimate.sample_stats["diverging"], strict=True):
            marks[np.searchsorted(own, np.flatnonzero(diverged)).clip(max=draws - 1)] = True
    return replace(estimate, draws=pick(estimate.draws, index), sample_stats=stats)


def _at_point(estimate: Estimate, correction: float, error: float) -> str:
    """Correct the estimate's log-likelihood, and say how."""
    if abs(correction) > _MAX_POINT_CORRECTION and estimate.numbers.get("parameters"):
        estimate.problems.append(
            f"This estimate maximises an approximate likelihood, which importance sampling shows to be off by "
            f"{correction:.2g} in its logarithm. Use method='nuts', whose draws are corrected."
        )
    if not abs(correction) > 4 * error:
        return "That is within its own error, so nothing is changed."
    estimate.numbers["log_likelihood"] += correction
    return "The log-likelihood includes that."


def corrected(task: Task, estimate: Estimate) -> Estimate:
    """The estimate with its correction applied and reported. One that has none to make is returned as it is."""
    values = {site.name: np.concatenate(estimate.draws[site.name]) for site in task.info.latent_sites}
    if not jax.eval_shape(lambda *at: [y for _, y in _correctable(*at)], task.target.program, pick(values, 0)):
        return estimate
    shape = next(iter(estimate.draws.values()), np.empty((1, 1))).shape[:2]
    count = shape[0] * shape[1]
    with task.bar("importance sampling", None) as bar:
        few = np.linspace(0, count - 1, min(count, _PILOT_DRAWS)).astype(int)
        aim = _POINT_ERROR if count == 1 else _PILOT_ERROR
        corrections, error, spread = _measure(task, pick(values, few), len(few), aim, _PILOT_WORK, bar.update)
        correction, numbers = float(corrections.mean()), {}
        if count == 1:
            outcome = _at_point(estimate, correction, error)
        else:
            share = float(np.exp(-(spread**2)))
            outcome = f"That varies by {spread:.2g} over the posterior, too little to change the draws"
            if spread > max(_NEGLIGIBLE, 1.2 * error):
                log_weights = _measure(task, values, count, _WEIGHT_ERROR, _WEIGHT_WORK, bar.update).corrections
                share = float(1 / (softmax(log_weights) ** 2).sum() / count)
                estimate = _resampled(estimate, log_weights.reshape(shape), task.rng)
                outcome = f"That varies by {spread:.2g} over the posterior, so the draws are resampled by their weights"
            outcome += f" (effective sample size {share:.1%})."
            numbers = {"importance_spread": spread, "importance_effective_share": share}
            if share < _MIN_EFFECTIVE_SHARE:
                estimate.problems.append(
                    f"The importance weights that correct the draws are uneven: their effective sample size is "
                    f"{share:.0%}. Try more draws, or priors that keep the states' noise small."
                )
    estimate.numbers |= {"importance_correction": correction, "importance_error": error, **numbers}
    estimate.notes.append(
        "The states are integrated out around Laplace's approximation. Importance sampling corrects that "
        f"log-likelihood by {correction:+.2g}, with a standard error of {error:.1g}. {outcome}"
    )
    if not error <= _MAX_ERROR:
        estimate.problems.append(
            f"Importance sampling could not measure the error of the likelihood: its standard error is {error:.2g}. "
            "The counts say too little about states that move this much. Sum them over longer periods, or use "
            "priors that keep the states' noise small."
        )
    return estimate
