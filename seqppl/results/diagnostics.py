"""Whether a fit can be trusted, in plain words."""

import numpy as np
import pandas as pd

from seqppl.data.labels import listing
from seqppl.infer.estimate import Estimate
from seqppl.infer.mcmc.sampling import APPRECIABLE_MASS
from seqppl.infer.mcmc.trajectory import MAX_TREE_DEPTH
from seqppl.infer.optimise.laplace import MAX_COORDINATES
from seqppl.infer.training import adam

MAX_R_HAT = 1.01
MIN_ESS = 400
MAX_PARETO_K = 0.7


class FitWarning(UserWarning):
    """The fit, or a comparison of fits, should not be trusted as it is.

    Example:
        >>> import warnings
        >>> import seqppl
        >>> sentences = seqppl.tagging.simulate_sentences(20)
        >>> with warnings.catch_warnings(action="ignore", category=seqppl.FitWarning):
        ...     fit = seqppl.fit(seqppl.zoo.CRF(), sentences, max_iterations=2, progress=False)
        >>> fit.problems
        ['The optimiser had not settled after 2 steps. Raise max_iterations.']
    """


def _worst(summary: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    # A diagnostic that could not be computed counts as failed.
    return summary["r_hat"].fillna(np.inf), summary[["ess_bulk", "ess_tail"]].min(axis=1).fillna(0)


def sampling_problems(summary: pd.DataFrame, estimate: Estimate) -> list[str]:
    r_hat, ess = _worst(summary)
    stats = estimate.sample_stats
    problems = []
    if r_hat.max() > MAX_R_HAT:
        problems.append(
            f"The chains disagree: r-hat is {r_hat.max():.3f} for {r_hat.idxmax()}, and should be "
            f"at most {MAX_R_HAT}. Try more draws and warmup=1000; if it stays, try a smaller model or firmer priors."
        )
    elif ess.min() < MIN_ESS:
        problems.append(
            f"There are few effective draws: {ess.min():.0f} for {ess.idxmin()}, where {MIN_ESS} are "
            "needed. Try more draws."
        )
    if divergent := int(np.sum(stats.get("diverging", 0))):
        problems.append(
            f"{divergent} of {stats['diverging'].size} draws diverged, so part of the posterior may have been missed. "
            "Try target_accept=0.999, a smaller model, or priors that keep scales away from zero."
        )
    if np.mean(stats.get("tree_depth", 0) >= MAX_TREE_DEPTH) > 0.1 and problems:
        problems.append("The sampler's paths were often cut short, as when the data cannot tell parameters apart.")
    return problems


def more_care_would_help(summary: pd.DataFrame, estimate: Estimate) -> bool:
    """Whether the run failed narrowly, for a reason other than that few draws were asked for."""
    r_hat, ess = _worst(summary)
    diverging = estimate.sample_stats["diverging"]
    slow = diverging.size >= 5 * MIN_ESS and (r_hat.max() > MAX_R_HAT or ess.min() < MIN_ESS)
    return bool(slow or diverging.any()) and r_hat.max() < 1.3


def approximation_problems(pareto_k: float, advice: str) -> list[str]:
    if pareto_k <= MAX_PARETO_K:
        return []
    return [
        f"The approximation misses part of the posterior: Pareto k is {pareto_k:.2f}, and should be at most "
        f"{MAX_PARETO_K}. {advice}"
    ]


def warning_text(problems: list[str]) -> str:
    return "This fit should not be trusted as it is." + "".join(f"\n- {problem}" for problem in problems)


def notes(summary: pd.DataFrame, estimate: Estimate) -> list[str]:
    found = adam.notes(estimate.numbers) if "held_out" in estimate.numbers else []
    found += estimate.notes
    mass = estimate.mode_stats.get("mass", np.ones(1))
    if (mass >= APPRECIABLE_MASS).sum() > 1 and not estimate.problems:
        found.append(
            "The posterior has several modes, and the draws cover them all. Means average over them: see fit.modes."
        )
    if "log_likelihood" in estimate.numbers and not estimate.errors:
        found.append(f"No standard errors: they need a finite curvature, and at most {MAX_COORDINATES:,} parameters.")
    elif estimate.errors and (flat := summary.index[summary["sd"].isna()]).size:
        found.append(f"No standard error, being on a boundary or not identified: {listing(flat, 6)}.")
    return found
