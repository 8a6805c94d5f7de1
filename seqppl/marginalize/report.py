"""What a fit says of a story, and which methods suit it."""

import itertools
from typing import Any

from seqppl.marginalize.algorithms import DIRECT, FORWARD, KALMAN, LAPLACE
from seqppl.marginalize.structure import Structure
from seqppl.marginalize.survey import Survey, Telling


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(map(repr, names[:-1])), repr(names[-1])]))


def choose_method(model: str, survey: Survey, method: str | None) -> tuple[str, str | None]:
    """What becomes of the path under this method, and the method itself where the story decides its default."""
    path = "integrated"
    for scan in (scan for scan in survey.scans if scan.route in ("particles", "as written")):
        inexact = f"The path of {model} cannot be summed or integrated out exactly: {scan.reason}."
        if scan.route == "as written":
            if not scan.differentiable:
                raise ValueError(f"{inexact} Gradients cannot move its discrete sites either. Rewrite that line.")
        elif scan.too_large and method != "pmmh":
            raise ValueError(f"{inexact} Or pass method='pmmh', for a particle filter.")
        elif scan.structure and survey.unknowns <= set(scan.structure.opening):
            # With every parameter known, the particle filter answers all there is to ask.
            method = method if method == "prior" else None
        elif scan.differentiable and method in (None, "nuts"):
            path, method = "kept", "nuts"
        elif method not in (None, "pmmh", "prior"):
            choices = "method='pmmh'" + " or 'nuts'" * scan.differentiable
            raise ValueError(f"{inexact} So method={method!r} would give a wrong answer. Use {choices}.")
    return path, method


def algorithm(scan: Telling, path: str) -> str:
    sampled = scan.route == "particles" and path != "integrated"
    return "sampled path" if sampled or scan.structure is None else scan.structure.algorithm


def _remark(scan: Telling, path: str) -> str:
    story = scan.structure
    if story is None:
        return (
            f"The story's path is sampled with its parameters, since it is not exact: {scan.reason}. "
            "It has no forecasts or tables of states."
        )
    latent = story.names(observed=False)
    subject = f"The path of {_listed(latent)}" if latent else "The story has no latent path, and any gap in it"
    if story.algorithm == DIRECT:
        return "The story has no latent path, so its exact likelihood is evaluated directly."
    if story.algorithm == FORWARD:
        sizes = " x ".join(str(size) for _, size in story.states)
        return f"{subject} is summed out exactly by the forward algorithm, over {sizes} states."
    if story.algorithm == KALMAN:
        return f"{subject} is integrated out exactly by the Kalman filter."
    if story.algorithm == LAPLACE:
        return f"{subject} is linear and Gaussian. It has no exact integral, since {scan.reason}."
    how = (
        "integrated out by a particle filter"
        if path == "integrated"
        else "sampled by NUTS, and queried by a particle filter"
    )
    return f"{subject} is {how}. The story is not exact: {scan.reason}."


def remarks(survey: Survey, path: str, *, free_start: bool) -> list[str]:
    found = [_remark(scan, path) for scan in survey.scans]
    if free_start:
        found.append(
            "Only the first carry tells the states apart, so it merely names one of them. The draws are relabelled, "
            "and the chain may start from any state."
        )
    return found


def state_labels(story: Structure) -> list[Any] | None:
    """Of the entries of a continuous state, or of the joint states of several chains."""
    if story.discrete:
        each = ([f"{name}={state}" for state in range(size)] for name, size in story.states)
        return list(map(", ".join, itertools.product(*each))) if len(story.states) > 1 else None
    return [name if size == 1 else f"{name}[{k}]" for name, size in story.states for k in range(size)]
