"""Which axes of the parameters index the hidden states, and which of those states can trade labels."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from seqppl.density.preparation import ModelInfo
from seqppl.density.target import Axes, Symmetry, Target, constrain, evaluate, locate, pick, stack
from seqppl.zoo.base import STATE_DIMS, Model, Values
from seqppl.zoo.custom import chain_sizes

_MAX_CANDIDATES = 2048
# Summing the prior over labellings costs K! evaluations of it.
_MAX_STATES_SUMMED = 5
# A labelling whose prior is this many nats below the best is never visited, and holds no mass.
_NEGLIGIBLE = 25


def candidate_axes(model: Model, info: ModelInfo) -> Iterator[Axes]:
    """Which axes might index states: those that the model names so, or else any of the right length."""
    names = [latent.name for latent in info.latent_sites]
    if dims := model.dims():
        named = {name: tuple(k for k, dim in enumerate(dims.get(name, ())) if dim in STATE_DIMS) for name in names}
        yield tuple((name, axes) for name, axes in named.items() if axes)
        return
    choices = []
    for name in names:
        fitting = [k for k, size in enumerate(info.shapes[name].shape) if size == info.states]
        choices.append(
            [axes for count in range(len(fitting), -1, -1) for axes in itertools.combinations(fitting, count)]
        )
    for chosen in itertools.islice(itertools.product(*choices), _MAX_CANDIDATES):
        if any(chosen):
            yield tuple((name, axes) for name, axes in zip(names, chosen, strict=True) if axes)


def terms_under(target: Target, symmetry: Symmetry, values: Values, orders: list[np.ndarray]) -> np.ndarray:
    """The log-likelihood and the log prior under each order of the states."""
    points = locate(target, stack([symmetry.permute(values, order) for order in orders]))
    terms, finite = np.full((len(points), 2), np.nan), np.isfinite(points).all(1)
    terms[finite] = np.transpose(evaluate(target, points[finite])[1:3])
    return terms


def generic_near(z: np.ndarray, unit: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A point close to z at which no two parameters are equal by design."""
    return z + 0.02 * unit * rng.normal(size=len(z))


def all_orders(states: int) -> list[np.ndarray]:
    return list(np.array(list(itertools.permutations(range(states)))))


def swap(states: int, first: int, second: int) -> np.ndarray:
    order = np.arange(states)
    order[[first, second]] = second, first
    return order


def find_symmetry(target: Target, model: Model, info: ModelInfo, z: np.ndarray) -> Symmetry | None:
    """Test at z, a point of no special symmetry, whether the states can trade labels."""
    states = info.states
    if states is None or states < 2:
        return None
    # A probability next to zero loses digits on the way to z and back, and would hide the symmetry.
    z = np.where(target.per_coordinate([latent.is_simplex for latent in target.latent_sites]), np.arcsinh(z), z)
    values = pick(constrain(target, z[None]), 0)
    if not target.exact:
        # A particle filter's estimate changes with the labels even where the likelihood does not.
        target = replace(target, program=replace(target.program, summed=True))
    if len(sizes := chain_sizes(model)) > 1:
        from seqppl.infer.relabelling.chains import symmetry_of_chains  # It builds on this module.

        return symmetry_of_chains(target, model, info, values, sizes)
    # A swap and a rotation generate every permutation.
    orders = [np.arange(states), swap(states, 0, 1), np.roll(np.arange(states), 1)]
    fallback = None
    for axes in candidate_axes(model, info):
        symmetry = Symmetry(states, axes, True)
        terms = terms_under(target, symmetry, values, orders)
        same_likelihood, same_prior = unchanged(terms).all(0)
        if axes and same_likelihood and same_prior:
            return symmetry
        if axes and same_likelihood and np.isfinite(terms).all():
            fallback = symmetry._replace(prior_too=False)
    if fallback is not None and states <= _MAX_STATES_SUMMED:
        priors = np.sort(terms_under(target, fallback, values, all_orders(states))[:, 1])
        if priors[-1] - priors[-2] < _NEGLIGIBLE:
            return fallback
    axes = fallback.axes if fallback else next(candidate_axes(model, info), ())
    return _partial_symmetry(target, values, Symmetry(states, axes, True)) if axes else None


def _partial_symmetry(target: Target, values: Values, symmetry: Symmetry) -> Symmetry | None:
    """The states that can still trade labels among themselves, or else orders such as a banded chain's mirror image."""
    states = symmetry.states

    def hold(orders: list[np.ndarray]) -> np.ndarray:
        return unchanged(terms_under(target, symmetry, values, [np.arange(states), *orders])).all(1)[1:]

    if states > _MAX_STATES_SUMMED:
        classes = np.arange(states)
        for state in range(states - 1):
            if classes[state] == state:
                classes[state + 1 :][hold([swap(states, state, other) for other in range(state + 1, states)])] = state
        if len(set(classes)) < states:
            return symmetry._replace(classes=tuple(classes.tolist()))
    orders = all_orders(states) if states <= _MAX_STATES_SUMMED else [np.arange(states), np.arange(states)[::-1]]
    kept = tuple(tuple(order.tolist()) for order in itertools.compress(orders, hold(orders)))
    return symmetry._replace(only=kept) if len(kept) > 1 else None


def unchanged(terms: np.ndarray) -> Any:
    return np.isclose(terms, terms[0], rtol=1e-11, atol=1e-7)


def reordered(symmetry: Symmetry, draws: Values, orders: np.ndarray) -> Values:
    """The sampled sites of each draw, with its states in its own order."""
    values = dict(draws)
    for named, own in symmetry.by_chain(orders):
        for name, axis in ((name, axis) for name, axes in named for axis in axes):
            others = tuple(k for k in range(1, values[name].ndim) if k != axis + 1)
            values[name] = np.take_along_axis(values[name], np.expand_dims(own, others), axis + 1)
    return values
