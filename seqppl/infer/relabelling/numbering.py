"""Which state is called 0: they are numbered by the parameter that separates them best."""

from collections.abc import Iterable

import numpy as np
from scipy.spatial.distance import cdist

from seqppl.data.labels import listing
from seqppl.density.target import Symmetry, Target, pick, stack
from seqppl.infer.relabelling.symmetry import all_orders, reordered, terms_under
from seqppl.zoo.base import Model, Values

# Differences between two states, in standard deviations of that difference.
_CLEAR = 3
_DISCERNIBLE = 2
# Sorting each draw may widen a state's posterior by this factor at most.
_MAX_WIDENING = 1.5
# A state evidently matches another if it is so much nearer to it than any third is.
_EVIDENT = 0.2


def _features(
    target: Target, listed: Iterable[str], symmetry: Symmetry, draws: Values
) -> tuple[np.ndarray, np.ndarray]:
    """[draw, state, feature]: the sampled numbers that belong to each state, and which of them are scales."""
    if symmetry.chains:
        digits = np.indices([size for size, _ in symmetry.chains]).reshape(-1, symmetry.states)
        pairs = ((Symmetry(size, axes, True), own) for (size, axes), own in zip(symmetry.chains, digits, strict=True))
        each = [(*_features(target, listed, chain, draws), own) for chain, own in pairs if chain.axes]
        return np.concatenate([part[:, own] for part, _, own in each], -1), np.concatenate([s for _, s, _ in each])
    latent_sites, listed = {latent.name: latent for latent in target.latent_sites}, list(listed)
    axes = dict(sorted(symmetry.axes, key=lambda item: listed.index(item[0]) if item[0] in listed else 0))
    # Weights over the states, such as an initial distribution, say little about which is which.
    own = {
        name: axis
        for name, axis in axes.items()
        if len(axis) == 1 and not (latent_sites[name].is_simplex and draws[name].ndim == axis[0] + 2)
    }
    columns, scales = [], []
    for name, axis in (own or axes).items():
        value, leading = draws[name], [k + 1 for k in axis]
        value = np.moveaxis(value, leading[0], -1) if len(axis) == 1 else np.diagonal(value, 0, *leading[:2])
        columns.append(np.moveaxis(value, -1, 1).reshape(len(value), symmetry.states, -1))
        scales += [not (latent_sites[name].has_units or latent_sites[name].is_simplex)] * columns[-1].shape[-1]
    features = np.concatenate(columns, -1)
    return features, np.array(scales) & (features > 0).all((0, 1))


def _logged(features: np.ndarray, scales: np.ndarray) -> np.ndarray:
    return np.log(features, out=features.copy(), where=scales)


def _separation(centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """[pair of states, feature], from each state's centre and spread; 0 where the spread is unknown."""
    first, second = np.triu_indices(len(centre), 1)
    difference, variance = centre[first] - centre[second], spread[first] ** 2 + spread[second] ** 2
    with np.errstate(all="ignore"):
        return np.nan_to_num(abs(difference) / variance**0.5).clip(max=1e9)


def _telling(separation: np.ndarray) -> int:
    """The best feature, or an earlier one that is clear and half as good, so that like data is numbered alike."""
    score = np.expm1(np.log1p(separation).mean(0))
    return int((score >= min(score.max(), max(score.max() / 2, _CLEAR))).argmax())


def _sort_key(symmetry: Symmetry, features: np.ndarray, separation: np.ndarray) -> np.ndarray:
    """[draw, state]: the telling feature. For several chains it is the sum of each one's, which sorts them all."""
    digits = np.indices([size for size, _ in symmetry.chains] or [symmetry.states]).reshape(-1, symmetry.states)
    first, second = np.triu_indices(symmetry.states, 1)
    differs = digits[:, first] != digits[:, second]
    return np.sum([features[..., _telling(separation[own & (differs.sum(0) == 1)])] for own in differs if own.any()], 0)


def _sorting(symmetry: Symmetry, telling: np.ndarray) -> np.ndarray:
    """For each row of telling[draw, state], the allowed order in which it is nearest to increasing."""
    if symmetry.only is not None:
        return np.array([min(symmetry.only, key=lambda order: row[list(order)].tolist()) for row in telling])
    ranks = telling.argsort(1, kind="stable").argsort(1)
    return symmetry.best_orders(np.arange(symmetry.states)[:, None] * ranks[:, None, :])


def never_switch(target: Target, model: Model, symmetry: Symmetry, values: Values) -> bool:
    """Whether, for each pair of states, some parameter has ranges that do not meet. A switch would join them."""
    features = _features(target, model.dims(), symmetry, values)[0]
    below = (features.max(0)[:, None] < features.min(0)).any(-1)
    return bool((below | below.T | np.eye(symmetry.states, dtype=bool)).all())


def evident_orders(target: Target, symmetry: Symmetry, values: Values, like: Values) -> tuple[np.ndarray, np.ndarray]:
    """The orders that bring the states' parameters nearest to the mean of `like`, and whether each is beyond doubt."""
    both = {name: np.concatenate([like[name], values[name]]) for name, _ in symmetry.axes}
    features, count = _logged(*_features(target, (), symmetry, both)), len(next(iter(like.values())))
    pivot = features[:count].mean(0)
    unit = np.where(pivot.std(0) > 0, pivot.std(0), np.inf)
    with np.errstate(invalid="ignore", over="ignore"):
        distances = np.nan_to_num([cdist(pivot / unit, own / unit) for own in features[count:]])
    orders = symmetry.best_orders(-distances.clip(max=1e100))
    distances, own = np.take_along_axis(distances, orders[:, None], 2), np.eye(symmetry.states, dtype=bool)
    return orders, (distances[:, own] < _EVIDENT * np.where(own, np.inf, distances).min(2)).all(1)


def _favoured_by_prior(target: Target, symmetry: Symmetry, values: Values) -> np.ndarray:
    candidates, count = all_orders(symmetry.states), len(next(iter(values.values())))
    chosen = np.linspace(0, count - 1, min(count, 9), dtype=int)
    priors = [terms_under(target, symmetry, pick(values, k), candidates)[:, 1] for k in chosen]
    return candidates[np.mean(priors, 0).argmax()]


def of_draws(
    target: Target, model: Model, symmetry: Symmetry, values: Values, orders: np.ndarray
) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """Orders that align the draws, renumbered; and the pairs of states that no parameter tells apart."""

    def features_under(orders: np.ndarray) -> np.ndarray:
        return _logged(*_features(target, model.dims(), symmetry, reordered(symmetry, values, orders)))

    def separation_of(features: np.ndarray) -> np.ndarray:
        low, centre, high = np.quantile(features, (0.16, 0.5, 0.84), axis=0)
        return _separation(centre, (high - low) / 2)

    features = features_under(orders)
    telling = _sort_key(symmetry, features, separation_of(features))
    standard = _sorting(symmetry, np.median(telling, 0)[None])[0]
    if features.shape[-1] == 1:
        # States that differ in one number only are sorted in every draw, unless an idle one would mix up clear ones.
        by_draw = _sorting(symmetry, telling)
        widens = (np.take_along_axis(telling, by_draw, 1).std(0) > _MAX_WIDENING * telling.std(0)[standard]).any()
        if not (widens and separation_of(features).max() > _CLEAR):
            orders, standard = np.take_along_axis(orders, by_draw, 1), np.arange(symmetry.states)
    if not symmetry.prior_too:
        standard = _favoured_by_prior(target, symmetry, reordered(symmetry, values, orders))
    orders = orders[:, standard]
    pairs = np.transpose(np.triu_indices(symmetry.states, 1))
    return orders, list(map(tuple, pairs[separation_of(features_under(orders)).max(1) < _DISCERNIBLE].tolist()))


def of_points(target: Target, model: Model, symmetry: Symmetry, points: list[Values], sd: Values | None) -> np.ndarray:
    """The order for each of several optima, by the feature that is clearest at the first, given its standard errors."""
    if not symmetry.prior_too:
        return np.array([_favoured_by_prior(target, symmetry, stack([point])) for point in points])
    features, scales = _features(target, model.dims(), symmetry, stack(points))
    spread = np.zeros_like(features[0]) if sd is None else _features(target, model.dims(), symmetry, stack([sd]))[0][0]
    separation = _separation(_logged(features, scales)[0], spread / np.where(scales, features[0], 1))
    return _sorting(symmetry, _sort_key(symmetry, features, separation))


def if_sorted(target: Target, model: Model, symmetry: Symmetry, values: Values, aligned: Values) -> np.ndarray | None:
    """If `aligned` was sorted draw by draw, the orders that put `values` likewise."""
    ranks = _features(target, model.dims(), symmetry, aligned)[0].argsort(1).argsort(1)
    if ranks.shape[-1] > 1 or (ranks != ranks[0]).any():
        return None
    own = _features(target, model.dims(), symmetry, values)[0].argsort(1).argsort(1)
    return symmetry.best_orders(ranks[0] * own.mT)


def notes(alike: list[tuple[int, int]]) -> list[str]:
    pairs = listing([f"{first} and {second}" for first, second in alike], 4).replace("'", "")
    note = (
        f"These states cannot be told apart by any parameter: {pairs}. Read neither their own parameters nor their "
        "probabilities as findings; fewer states may do."
    )
    return [note] if alike else []
