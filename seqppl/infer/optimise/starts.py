"""Starting points: the user's, a model's guesses, or else points from the prior and on the data's scales."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from seqppl.arguments import require_known
from seqppl.data import Sequences
from seqppl.density.preparation import ModelInfo, explain_failure, require_valid, start_validating
from seqppl.density.target import POSTERIOR, Target, evaluator, from_prior, locate, stack, start_constraining
from seqppl.distributions.validation import require_probabilities
from seqppl.runtime.compiling import random_keys
from seqppl.zoo.base import Model, Values

_CANDIDATES = 192
# A logarithm or a logit this large is at its boundary for every purpose.
BOUNDARY = 30


class Starts(NamedTuple):
    points: np.ndarray
    # The size of a large step in each coordinate. Working in these units makes the data's own irrelevant.
    unit: np.ndarray


def given_values(model: Model, data: Sequences, info: ModelInfo, init: Mapping[str, Any]) -> Values:
    """The user's starting values, as values of the sampled sites."""
    require_known("init", init, info.order)
    values = {}
    for name, value in init.items():
        try:
            values[name] = np.array(np.broadcast_to(np.asarray(value, float), info.shapes[name].shape))
        except ValueError:
            raise ValueError(
                f"{name} has shape {info.shapes[name].shape}, but init gives it {np.shape(value)}."
            ) from None
    # A site may be built from several parameters, of which the user gave only some.
    guess = (model.guess(data, np.random.default_rng(0)) or {}) if values else {}
    plain, sites = model.as_sites(guess), model.as_sites(guess | values)
    given, derived = {}, []
    for name in sorted(values.keys() - model.fixed.keys()):
        nudged = model.as_sites(guess | {name: 0.9 * values[name] + 0.01})
        moved = [
            latent
            for latent in info.latent_sites
            if latent.name in nudged and not np.array_equal(nudged[latent.name], plain.get(latent.name, np.nan))
        ]
        derived += [] if moved else [name]
        for latent in moved:
            given[latent.name] = sites[latent.name]
            if latent.is_simplex:
                require_probabilities(latent.name, given[latent.name])
    # Beside estimated parameters, as in `fit.params`, derived ones follow from those.
    if derived and not given:
        raise ValueError(f"init names {derived[0]!r}, which is not estimated but follows from the rest. Leave it out.")
    return given


def _blind_candidates(target: Target, data: Sequences, rng: np.random.Generator) -> np.ndarray:
    """For a model that offers no guesses: draws from the prior, points near zero, and points on the data's scale."""
    near_zero = rng.uniform(-2, 2, (_CANDIDATES, target.size))
    drawn = from_prior(target, random_keys(rng, _CANDIDATES), near_zero)
    observed = data.values[~np.isnan(data.values)]
    has_units = target.per_coordinate([latent.has_units for latent in target.latent_sites])
    is_ratio = target.per_coordinate([latent.is_simplex for latent in target.latent_sites])
    # Spreads come from stretches of the data as well as from the whole, since states may differ in scale by digits.
    length = min(5, len(observed))
    stretches = observed[rng.integers(len(observed) - length + 1, size=(*drawn.shape, 1)) + np.arange(length)]
    local = stretches.std(-1) * (rng.random((_CANDIDATES, 1)) < 0.5)
    log_spread = np.where(local > 0, np.log(local + (local == 0)) + 1, np.log(observed.std() or 1) - 1) + near_zero / 2
    like_data = np.where(has_units, rng.choice(observed, drawn.shape), np.where(is_ratio, near_zero, log_spread))
    # Whole sites are mixed and matched, since a prior that suits one may be hopelessly vague for another.
    source = np.array([target.per_coordinate(list(rng.choice(3, len(target.latent_sites)))) for _ in drawn])
    source[: _CANDIDATES // 3] = 0
    return np.choose(source, [drawn, near_zero, like_data])


def _guessed(target: Target, values: Values, near_zero: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The points of these guesses. A site without one, or whose prior rules one out, starts near its prior's middle."""
    points = locate(target, values, near_zero)
    usable = target.split(np.isfinite(points).all(0))
    kept = tuple(name for name, part in usable.items() if name in values and part.all())
    if len(kept) == len(usable):
        return points
    otherwise = np.resize(np.where(np.isfinite(points), points, near_zero), (_CANDIDATES, target.size))
    drawn = from_prior(target, random_keys(rng, _CANDIDATES), otherwise, kept)
    # A tenth of the way from the middle to a draw.
    otherwise = 0.9 * np.median(drawn, 0) + 0.1 * drawn[rng.integers(_CANDIDATES, size=len(points))]
    points = locate(target, values, otherwise)
    return np.where(np.isfinite(points), points, otherwise)


def find_starts(
    target: Target, model: Model, data: Sequences, rng: np.random.Generator, count: int, given: Values
) -> Starts:
    """`count` points at which the posterior is finite. Sites in `given` take those values in all of them."""
    # These compile meanwhile.
    evaluator(target, POSTERIOR)
    start_validating(target)
    start_constraining(target)
    guesses = [model.guess(data, rng) for _ in range(max(count, 8))]
    if guesses[0] is None:
        points = _blind_candidates(target, data, rng)
    else:
        values = stack([model.as_sites(guess) for guess in guesses if guess is not None])
        points = _guessed(target, values, rng.normal(0, 0.3, (len(guesses), target.size)), rng)

    scores = scores_at(target, points)
    best = np.argsort(-scores, kind="stable")[: max(count, 8)]
    has_units = target.per_coordinate([latent.has_units for latent in target.latent_sites])
    spread = np.subtract(*np.nanpercentile(points[best], [90, 10], axis=0)) / 2
    unit = np.where(has_units & (spread > 0), spread, 1.0)

    points, scores = points[best], scores[best]
    if given:
        # A value on its boundary, as an estimated probability of 0 is, lies at infinity.
        points = locate(target, stack([given] * len(points)), points)
        points = np.nan_to_num(points, nan=np.nan, posinf=BOUNDARY, neginf=-BOUNDARY)
        for name, part in target.split(points[0]).items():
            if name in given and not np.isfinite(part).all():
                raise ValueError(
                    f"The starting value of {name.lstrip('_')} is outside the range that its prior allows."
                )
        scores = scores_at(target, points)
    require_valid(target, np.nan_to_num(points[0]), data)
    if np.isneginf(scores).all():
        raise explain_failure(target, np.nan_to_num(points[0]), data)
    return Starts(points[np.isfinite(scores)][:count], unit)


def scores_at(target: Target, points: np.ndarray) -> np.ndarray:
    """The log posterior at each point, or -inf where it or its gradient is not finite."""
    found = evaluator(target, POSTERIOR)(points)
    return np.where(found.finite, found.value, -np.inf)
