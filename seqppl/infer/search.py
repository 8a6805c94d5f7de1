"""The search for modes: starting points, climbs from them, and the curvature at the top."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from seqppl.arguments import require_known
from seqppl.data import Sequences
from seqppl.distributions.validation import require_probabilities
from seqppl.infer.compiling import random_keys
from seqppl.infer.preparation import Outline, explain_failure, require_valid
from seqppl.infer.target import Objective, Target, evaluate, evaluator, from_prior, locate, stack
from seqppl.zoo.base import Model, Values

# Beyond this many coordinates, curvature and mass matrices are diagonal.
MOST_DENSE = 300
_CANDIDATES = 192
MOST_ITERATIONS = 1000


class Starts(NamedTuple):
    points: np.ndarray
    # The size of a large step in each coordinate. Working in these units makes the data's own irrelevant.
    unit: np.ndarray


def given_values(model: Model, data: Sequences, outline: Outline, init: Mapping[str, Any]) -> Values:
    """The user's starting values, as values of the sampled sites."""
    require_known("init", init, outline.order)
    values = {}
    for name, value in init.items():
        try:
            values[name] = np.array(np.broadcast_to(np.asarray(value, float), outline.shapes[name].shape))
        except ValueError:
            raise ValueError(
                f"{name} has shape {outline.shapes[name].shape}, but init gives it {np.shape(value)}."
            ) from None
    # A site may be built from several parameters, of which the user gave only some.
    guess = (model.guess(data, np.random.default_rng(0)) or {}) if values else {}
    plain, sites = model.as_sites(guess), model.as_sites(guess | values)
    given, derived = {}, []
    for name in sorted(values.keys() - model.fixed.keys()):
        nudged = model.as_sites(guess | {name: 0.9 * values[name] + 0.01})
        moved = [
            slot
            for slot in outline.slots
            if slot.name in nudged and not np.array_equal(nudged[slot.name], plain.get(slot.name, np.nan))
        ]
        derived += [] if moved else [name]
        for slot in moved:
            given[slot.name] = sites[slot.name]
            if slot.is_simplex:
                require_probabilities(slot.name, given[slot.name])
    # Beside estimated parameters, as in `fit.params`, derived ones follow from those.
    if derived and not given:
        raise ValueError(f"init names {derived[0]!r}, which is not estimated but follows from the rest. Leave it out.")
    return given


def _blind_candidates(target: Target, data: Sequences, rng: np.random.Generator) -> np.ndarray:
    """For a model that offers no guesses: draws from the prior, points near zero, and points on the data's scale."""
    near_zero = rng.uniform(-2, 2, (_CANDIDATES, target.size))
    drawn = from_prior(target, random_keys(rng, _CANDIDATES), near_zero)
    observed = data.values[~np.isnan(data.values)]
    has_units = target.per_coordinate([slot.has_units for slot in target.slots])
    is_ratio = target.per_coordinate([slot.is_simplex for slot in target.slots])
    log_spread = np.log(observed.std() or 1) + near_zero / 2 - 1
    like_data = np.where(has_units, rng.choice(observed, drawn.shape), np.where(is_ratio, near_zero, log_spread))
    # Whole sites are mixed and matched, since a prior that suits one may be hopelessly vague for another.
    source = np.array([target.per_coordinate(list(rng.choice(3, len(target.slots)))) for _ in drawn])
    source[: _CANDIDATES // 3] = 0
    return np.choose(source, [drawn, near_zero, like_data])


def find_starts(
    target: Target, model: Model, data: Sequences, rng: np.random.Generator, count: int, given: Values
) -> Starts:
    """`count` points at which the posterior is finite. Sites in `given` take those values in all of them."""
    guesses = [model.guess(data, rng) for _ in range(max(count, 8))]
    if guesses[0] is None:
        points = _blind_candidates(target, data, rng)
    else:
        values = stack([model.as_sites(guess) for guess in guesses if guess is not None])
        points = rng.normal(0, 0.3, (len(guesses), target.size))
        if any(slot.name not in values for slot in target.slots) or model.priors:
            # A tenth of the way from the prior's middle to a draw from it, for the sites without a guess.
            drawn = from_prior(target, random_keys(rng, _CANDIDATES), np.zeros((_CANDIDATES, target.size)))
            points = 0.9 * np.median(drawn, 0) + 0.1 * drawn[rng.integers(_CANDIDATES, size=len(guesses))]
        guessed = locate(target, values, points)
        points = np.where(np.isfinite(guessed), guessed, points)

    scores = _scores(target, points)
    best = np.argsort(-scores, kind="stable")[: max(count, 8)]
    has_units = target.per_coordinate([slot.has_units for slot in target.slots])
    spread = np.subtract(*np.nanpercentile(points[best], [90, 10], axis=0)) / 2
    unit = np.where(has_units & (spread > 0), spread, 1.0)

    points, scores = points[best], scores[best]
    if given:
        points = locate(target, stack([given] * len(points)), points)
        for name, part in target.split(points[0]).items():
            if name in given and not np.isfinite(part).all():
                raise ValueError(
                    f"The starting value of {name.lstrip('_')} is outside the range that its prior allows."
                )
        scores = _scores(target, points)
    require_valid(target, np.nan_to_num(points[0]), data)
    if np.isneginf(scores).all():
        raise explain_failure(target, np.nan_to_num(points[0]), data)
    return Starts(points[np.isfinite(scores)][:count], unit)


def _scores(target: Target, points: np.ndarray) -> np.ndarray:
    return np.array([found.value if (found := evaluate(target, z)).finite else -np.inf for z in points])


class Summit(NamedTuple):
    z: np.ndarray
    value: float
    converged: bool


def maximise(
    function: Any, start: np.ndarray, unit: np.ndarray, tolerance: float, iterations: int = MOST_ITERATIONS
) -> Summit:
    """L-BFGS on `function(z) -> (value, gradient)`, until no slope per `unit` exceeds `tolerance`."""
    base, slope = function(start)
    if not np.isfinite(base):
        return Summit(start, -np.inf, False)

    def loss(step: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = function(start + unit * step)
        if np.isfinite(value) and np.isfinite(gradient).all():
            return base - value, -gradient * unit
        # A finite wall, from which the line search steps back by a sensible amount.
        return 1 + float(np.abs(slope * unit * step).sum()), np.zeros_like(step)

    options = {
        "maxiter": iterations,
        "maxfun": 3 * iterations + 20,
        "maxcor": 20,
        "gtol": tolerance,
        "ftol": 1e-14,
        "maxls": 40,
    }
    result = minimize(loss, np.zeros_like(start), jac=True, method="L-BFGS-B", options=options)
    return Summit(start + unit * result.x, base - result.fun, result.status != 1)


def climb(
    target: Target,
    objective: Objective,
    start: np.ndarray,
    unit: np.ndarray,
    tolerance: float = 1e-3,
    iterations: int = MOST_ITERATIONS,
) -> Summit:
    at = evaluator(target, objective)

    def function(z: np.ndarray) -> tuple[float, np.ndarray]:
        found = at(z)
        return found.value, found.gradient

    return maximise(function, start, unit, tolerance, iterations)


def curvature(target: Target, objective: Objective, z: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Minus the Hessian, per `unit`, from differences of the exact gradient. That needs no new compilation."""
    at = evaluator(target, objective)

    def column(k: int, step: float) -> np.ndarray:
        ahead, behind = z.copy(), z.copy()
        ahead[k] += step * unit[k]
        behind[k] -= step * unit[k]
        change = at(behind).gradient - at(ahead).gradient
        return change * unit * unit[k] / (ahead[k] - behind[k])

    columns = []
    with np.errstate(invalid="ignore", divide="ignore"):
        for k in range(len(z)):
            rough = column(k, 1e-3)
            # Where the peak is narrower than the step can resolve, measure again at its own width.
            columns.append(column(k, 0.03 / np.sqrt(rough[k])) if 1e4 < rough[k] < np.inf else rough)
    return (np.array(columns) + np.array(columns).T) / 2
