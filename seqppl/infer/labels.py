"""Label switching: find which axes index the states, and give every draw the same labels."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from seqppl.infer.preparation import Outline
from seqppl.infer.target import Symmetry, Target, constrain, evaluate, locate, pick, stack
from seqppl.zoo.base import STATE_DIMS, Model, Values

_MOST_CANDIDATES = 2048
# Summing the prior over labellings costs K! evaluations of it.
_MOST_STATES_SUMMED = 5
# A labelling whose prior is this many nats below the best is never visited, and holds no mass.
_NEGLIGIBLE = 25

_Axes = tuple[tuple[str, tuple[int, ...]], ...]


def _candidate_axes(model: Model, outline: Outline) -> Iterator[_Axes]:
    """Which axes might index states: those that the model names so, or else any of the right length."""
    names = [slot.name for slot in outline.slots]
    if dims := model.dims():
        named = {name: tuple(k for k, dim in enumerate(dims.get(name, ())) if dim in STATE_DIMS) for name in names}
        yield tuple((name, axes) for name, axes in named.items() if axes)
        return
    choices = []
    for name in names:
        fitting = [k for k, size in enumerate(outline.shapes[name].shape) if size == outline.states]
        choices.append(
            [axes for count in range(len(fitting), -1, -1) for axes in itertools.combinations(fitting, count)]
        )
    for chosen in itertools.islice(itertools.product(*choices), _MOST_CANDIDATES):
        if any(chosen):
            yield tuple((name, axes) for name, axes in zip(names, chosen, strict=True) if axes)


def _relabelled(
    target: Target, symmetry: Symmetry, values: Values, orders: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The point, and the log-likelihood and log prior there, under each order of the states."""
    points = locate(target, stack([symmetry.permute(values, order) for order in orders]))
    return points, np.array([evaluate(target, z)[1:3] if np.isfinite(z).all() else (np.nan, np.nan) for z in points])


def generic_near(z: np.ndarray, unit: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A point close to z at which no two parameters are equal by design."""
    return z + 0.02 * unit * rng.normal(size=len(z))


def find_symmetry(target: Target, model: Model, outline: Outline, z: np.ndarray) -> Symmetry | None:
    """Test at z, a point of no special symmetry, whether the states can trade labels."""
    states = outline.states
    if states is None or states < 2:
        return None
    values = pick(constrain(target, z[None]), 0)
    if not target.exact:
        # A particle filter's estimate changes with the labels even where the likelihood does not.
        target = replace(target, program=replace(target.program, summed=True))
    identity = np.arange(states)
    # A swap and a rotation generate every permutation.
    orders = [identity, np.array([1, 0, *identity[2:]]), np.roll(identity, 1)]
    fallback = None
    for axes in _candidate_axes(model, outline):
        symmetry = Symmetry(states, axes, True)
        terms = _relabelled(target, symmetry, values, orders)[1]
        same_likelihood, same_prior = _unchanged(terms).all(0)
        if same_likelihood and same_prior:
            return symmetry
        if same_likelihood and np.isfinite(terms).all():
            fallback = symmetry._replace(prior_too=False)
    if fallback is not None and states <= _MOST_STATES_SUMMED:
        priors = np.sort(_relabelled(target, fallback, values, _all_orders(states))[1][:, 1])
        if priors[-1] - priors[-2] < _NEGLIGIBLE:
            return fallback
    return _partial_symmetry(target, values, states, next(_candidate_axes(model, outline), ()))


def _partial_symmetry(target: Target, values: Values, states: int, axes: _Axes) -> Symmetry | None:
    """The orders that do leave the posterior unchanged, such as the mirror image of a banded chain."""
    orders = _all_orders(states) if states <= _MOST_STATES_SUMMED else [np.arange(states), np.arange(states)[::-1]]
    terms = _relabelled(target, Symmetry(states, axes, True), values, orders)[1]
    kept = tuple(tuple(order.tolist()) for order, same in zip(orders, _unchanged(terms).all(1), strict=True) if same)
    return Symmetry(states, axes, True, kept) if axes and len(kept) > 1 else None


def _unchanged(terms: np.ndarray) -> Any:
    return np.isclose(terms, terms[0], rtol=1e-11, atol=1e-7)


def _all_orders(states: int) -> list[np.ndarray]:
    return list(np.array(list(itertools.permutations(range(states)))))


def _features(target: Target, model: Model, symmetry: Symmetry, draws: Values) -> np.ndarray:
    """[draw, state, feature]: numbers that describe each state, with positive ones on a log scale."""
    dims = model.dims()
    axes: dict[str, tuple[int, ...]] = {
        name: (0,) for name in model.telling_states_apart if dims[name][:1] == STATE_DIMS[:1]
    }
    if not axes:
        # Weights over the states, such as an initial distribution, say little about which is which.
        weights = {slot.name for slot in target.slots if slot.is_simplex}
        axes = {
            name: own
            for name, own in symmetry.axes
            if len(own) == 1 and not (name in weights and draws[name].ndim == own[0] + 2)
        }
    columns = []
    for name, own in (axes or dict(symmetry.axes)).items():
        value = (
            draws[name]
            if len(own) == 1
            else np.moveaxis(np.diagonal(draws[name], 0, own[0] + 1, own[1] + 1), -1, own[0] + 1)
        )
        value = np.moveaxis(value, own[0] + 1, 1).reshape(len(value), symmetry.states, -1)
        slots = {slot.name: slot for slot in target.slots}
        logged = name in slots and not (slots[name].has_units or slots[name].is_simplex) and (value > 0).all()
        columns.append(np.log(value) if logged else value)
    return np.concatenate(columns, -1)


def _match(symmetry: Symmetry, features: np.ndarray, pivot: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """For each draw, the order of its states that brings them closest to the pivot's."""
    weight = np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0)
    centre = pivot.mean(0)
    likeness = ((pivot - centre) * weight) @ ((features - centre) * weight).mT
    if symmetry.only is not None:
        orders = np.array(symmetry.only)
        return orders[likeness[:, np.arange(symmetry.states), orders].sum(-1).argmax(1)]
    return np.array([linear_sum_assignment(scores, maximize=True)[1] for scores in likeness])


def _reorder(target: Target, symmetry: Symmetry, draws: Values, orders: np.ndarray) -> np.ndarray:
    values = dict(draws)
    for name, axes in symmetry.axes:
        for axis in axes:
            others = tuple(k for k in range(1, values[name].ndim) if k != axis + 1)
            values[name] = np.take_along_axis(values[name], np.expand_dims(orders, others), axis + 1)
    return locate(target, values)


def align_points(target: Target, model: Model, symmetry: Symmetry | None, points: np.ndarray) -> np.ndarray:
    """A few points, such as modes, relabelled like the first."""
    if symmetry is None:
        return points
    values = constrain(target, points)
    features = _features(target, model, symmetry, values)
    return _reorder(target, symmetry, values, _match(symmetry, features, features[0], features.std((0, 1))))


def align_draws(target: Target, model: Model, symmetry: Symmetry | None, points: np.ndarray) -> np.ndarray:
    if symmetry is None:
        return points
    values = constrain(target, points)
    return _reorder(target, symmetry, values, standard_orders(target, model, symmetry, values))


def align_with(target: Target, model: Model, symmetry: Symmetry, points: np.ndarray, aligned: Values) -> np.ndarray:
    """Further points, labelled by the rule that labelled the draws in `aligned`."""
    values = constrain(target, points)
    pivot, scale = _typical(_features(target, model, symmetry, aligned))
    return _reorder(
        target, symmetry, values, _match(symmetry, _features(target, model, symmetry, values), pivot, scale)
    )


def _typical(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The middle of each state's features over aligned draws, and each feature's spread within a state."""
    pivot = np.median(features, 0)
    return pivot, np.median(np.abs(features - pivot), (0, 1))


def standard_orders(target: Target, model: Model, symmetry: Symmetry, values: Values) -> np.ndarray:
    """For successive draws, the orders under which each state keeps its character and has a standard place.

    States that differ in one parameter only come out sorted by it in every draw.
    """
    features = _features(target, model, symmetry, values)
    # Switches are rare, so the steps between draws show the spread within a state before any alignment.
    pivot, scale = features[0], np.median(np.abs(np.diff(features, axis=0, append=features[:1])), (0, 1))
    orders = np.tile(np.arange(symmetry.states), (len(features), 1))
    for _ in range(5 if len(features) > 1 else 0):
        orders = _match(symmetry, features, pivot, scale)
        pivot, scale = _typical(np.take_along_axis(features, orders[..., None], 1))

    if symmetry.prior_too:
        telling = _clearest_feature(pivot, scale)
        standard = np.argsort(telling, kind="stable")
        if symmetry.only is not None:
            standard = np.array(min(symmetry.only, key=lambda order: telling[list(order)].tolist()))
    else:
        candidates = _all_orders(symmetry.states)
        plain = replace(target, symmetry=None)
        priors = [
            _relabelled(plain, symmetry, pick(values, k), [orders[k][order] for order in candidates])[1][:, 1]
            for k in np.linspace(0, len(features) - 1, min(len(features), 9), dtype=int)
        ]
        standard = candidates[np.mean(priors, 0).argmax()]
    return orders[:, standard]


def _clearest_feature(pivot: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The first feature that keeps all states apart, or else the one that comes closest."""
    gaps = np.diff(np.sort(pivot, 0), axis=0).min(0)
    clarity = np.minimum(np.divide(gaps, scale, out=np.where(gaps > 0, np.inf, 0), where=scale > 0), 3)
    return pivot[:, clarity.argmax()]
