"""What a default fit of a case must get right."""

import itertools
import warnings
from typing import Any

import jax
import numpy as np
from scipy import stats
from scipy.optimize import linear_sum_assignment

import seqppl
from seqppl.density.target import pick
from seqppl.infer.optimise.point import score_and_derive
from seqppl.zoo.emissions.circular import angle_parameters

from .case import HISTORY, Case, Values

# A right fit fails a statistical check about this rarely.
_CHANCE = 1e-5
_NATS = 0.05


def _fit(case: Case, **options: Any) -> seqppl.Fit:
    with warnings.catch_warnings(action="ignore", category=seqppl.FitWarning):
        return seqppl.fit(case.model, case.data, progress=False, **case.options, **options)


def _likelihood(case: Case, reported: float, values: Values) -> list[str]:
    if case.log_likelihoods is None:
        return []
    gap = np.nanmin(np.abs(np.subtract(case.log_likelihoods(values), reported)), initial=np.inf)
    return [] if gap < 1e-4 else [f"likelihood: {reported:.5f} is {gap:.2g} from the independent one"]


def _search(found: float, from_truth: float, method: str) -> list[str]:
    gap = from_truth - found
    return [f"search: {method} ends {gap:.2f} below a start at the truth"] if gap > _NATS else []


def _point_estimate(case: Case) -> tuple[list[str], list[str]]:
    """Faults, and the problems that the fit itself reported."""
    try:
        fit = _fit(case, method="mle")
    except ValueError as error:
        return [f"refused: {error}"], [str(error)]
    faults = _likelihood(case, fit.log_likelihood, fit.params)
    try:
        from_truth = _fit(case, method="mle", init=case.truth).log_likelihood
    except ValueError:
        # From the truth a variance collapses, so there is no optimum to compare with.
        return faults, fit.problems
    return faults + _search(fit.log_likelihood, from_truth, "mle"), fit.problems


def _matched(case: Case, fit: seqppl.Fit) -> tuple[Values, list[str]]:
    """The draws with the true states' labels, and any fault in the states."""
    posterior = fit.posterior.stack(sample=("chain", "draw")).transpose("sample", ...)
    if case.path is None:
        return {str(name): draws.values for name, draws in posterior.items()}, []
    probs = fit.smooth(draws=200).to_numpy()
    agreement = np.eye(probs.shape[1])[case.path].T @ probs / len(probs)
    order = linear_sum_assignment(agreement, maximize=True)[1]
    posterior = posterior.isel(state=order, next_state=order)
    draws, accuracy = {str(name): draws.values for name, draws in posterior.items()}, agreement[:, order].trace()
    faults = []
    if accuracy < case.best_accuracy - 0.1:
        faults.append(
            f"states: the true ones have probability {accuracy:.2f}, and under the truth {case.best_accuracy:.2f}"
        )
    name = case.separating or ""
    true, drawn = (
        value.reshape(len(value), len(order), -1)[..., int(name == "correlation")]
        for value in (case.truth[name][None], draws[name])
    )
    for first, second in itertools.combinations(range(len(order)), 2):
        apart, truly = drawn[:, first] - drawn[:, second], true[0, first] - true[0, second]
        if name in angle_parameters(fit.model):
            swapped = np.mean(np.cos(drawn[:, first] - true[0, first]) < np.cos(drawn[:, second] - true[0, first]))
        else:
            swapped = np.mean(apart * truly < 0)
        faults += [f"labels: {name} is swapped in {swapped:.1%} of the draws"] if swapped > 0.01 else []
    return draws, faults


def _intervals(case: Case, draws: Values, angles: tuple[str, ...]) -> tuple[list[bool], list[str]]:
    """Whether each 95% interval covers, and a fault for a truth beyond all the draws and far from their middle."""
    covered, faults = [], []
    for name in case.covered or case.truth:
        errors = (draws[name] - case.truth[name]).reshape(len(draws[name]), -1)
        errors = (errors + np.pi) % (2 * np.pi) - np.pi if name in angles else errors
        errors = errors[:, errors.std(0) > 1e-12 * np.abs(draws[name]).mean(0).ravel()]
        below, distance = (errors < 0).mean(0), np.abs(np.median(errors, 0)) / errors.std(0)
        covered += ((below > 0.025) & (below < 0.975)).tolist()
        if (far := (below % 1 == 0) & (distance > stats.norm.isf(_CHANCE))).any():
            faults.append(f"intervals: {name} is {distance[far].max():.1f} sd from the truth")
    return covered, faults


def _new_subjects(case: Case, fit: seqppl.Fit) -> tuple[list[bool], list[str]]:
    if (table := case.new_subjects) is None:
        return [], []
    ahead, truth = fit.forecast(1, table[table["t"] < HISTORY]), table["y0"][table["t"] == HISTORY].to_numpy()
    covered = ((ahead["lower"] <= truth) & (truth <= ahead["upper"])).to_numpy()
    poor = stats.binom.cdf(covered.sum(), len(covered), 0.95) < 10 * _CHANCE
    return covered.tolist(), [f"new subjects: 95% intervals cover {covered.mean():.0%}"] if poor else []


def _highest(fit: seqppl.Fit) -> float:
    return fit.modes.loc["log_density"].max() if len(fit.modes) else -np.inf


def examine(case: Case) -> dict[str, Any]:
    fit = _fit(case)
    draws, faults = _matched(case, fit)
    with jax.enable_x64(True):
        reported = float(score_and_derive(fit.replay.program, pick(fit.replay.draws, 0))[0])
    faults += _likelihood(case, reported, {str(name): value.values[0, 0] for name, value in fit.posterior.items()})
    from_truth = _fit(case, init=case.truth, chains=1, warmup=0, draws=4, target_accept=0.9)
    faults += _search(_highest(fit), _highest(from_truth), "nuts")
    parameters, wide_of_the_mark = _intervals(case, draws, angle_parameters(fit.model))
    forecasts, too_narrow = _new_subjects(case, fit)
    indistinct = [note for note in fit.notes if "cannot be told apart" in note]
    fits = [{"method": "nuts", "faults": faults + wide_of_the_mark + too_narrow, "problems": fit.problems + indistinct}]
    if not fit.model.hierarchical:
        faults, problems = _point_estimate(case)
        fits.append({"method": "mle", "faults": faults, "problems": problems})
    return {"fits": fits, "parameters": parameters, "forecasts": forecasts}
