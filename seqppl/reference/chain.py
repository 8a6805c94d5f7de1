"""A Markov chain whose states are observed, estimated by counting."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import xlogy

from . import _checks


class ChainCounts(NamedTuple):
    """What `count_chain` returns.

    Example:
        >>> from seqppl.reference import count_chain
        >>> found = count_chain([list("aab")])
        >>> found.states, found.counts.tolist(), found.never_left
        (('a', 'b'), [[1, 1], [0, 0]], ('b',))
    """

    states: tuple[Hashable, ...]  # the labels of every axis below
    initial: np.ndarray  # (K,) * order
    counts: np.ndarray  # (K,) * (order + 1), oldest state first
    transition: np.ndarray  # like counts; sums to one along the last axis
    never_left: tuple[Hashable, ...]  # labels; for a higher order, tuples of labels
    log_likelihood: float  # of the counted moves, given how each sequence starts


def count_chain(sequences: Iterable[Iterable[Hashable]], order: int = 1) -> ChainCounts:
    """Maximum likelihood for a chain in which the next state depends on a context, the last `order` states.

    With n[c, j] the number of times that state j follows context c:

        transition[c, j] = n[c, j] / sum_k n[c, k]
        initial[c]       = the share of sequences whose first complete context is c

    Nothing is known about a context that is never left. It is listed in `never_left`, and its row is uniform
    so that the matrix stays stochastic. NaN and None are missing, and no move is counted across them.
    States are sorted, or in order of appearance if their labels cannot be compared.

    Example:
        >>> from seqppl.reference import count_chain
        >>> count_chain([["sun", "sun", "rain", "sun"]]).transition.tolist()  # from rain, and from sun
        [[0.0, 1.0], [0.5, 0.5]]
    """
    _checks.require_at_least("order", order, 1)
    paths = [_labels(sequence) for sequence in sequences]
    states = _distinct_states(paths)
    position = {label: k for k, label in enumerate(states)}

    starts = np.zeros((len(states),) * order, dtype=int)
    counts = np.zeros((len(states),) * (order + 1), dtype=int)
    for path in paths:
        if contexts := _complete_windows(path, position, order):
            starts[contexts[0]] += 1
        for move in _complete_windows(path, position, order + 1):
            counts[move] += 1
    if not starts.any():
        raise ValueError(f"too few points for order {order}: no sequence has that many labels in a row")

    transition = np.full(counts.shape, 1 / len(states))
    never_left = []
    for context in np.ndindex(starts.shape):
        if counts[context].any():
            transition[context] = counts[context] / counts[context].sum()
        else:
            labels = tuple(states[k] for k in context)
            never_left.append(labels[0] if order == 1 else labels)

    log_likelihood = float(xlogy(counts, transition).sum())
    return ChainCounts(states, starts / starts.sum(), counts, transition, tuple(never_left), log_likelihood)


def _labels(sequence: Iterable[Hashable]) -> list[Hashable]:
    # A string is refused because ["sun", "rain"] would otherwise be counted letter by letter.
    if isinstance(sequence, str) or not isinstance(sequence, Iterable):
        raise ValueError(
            f"expected a list of sequences, but found the single label {sequence!r}; "
            "wrap one sequence as [sequence], and split text with list(text)"
        )
    return list(sequence)


def _is_missing(label: Hashable) -> bool:
    try:
        return label is None or bool(label != label)
    except TypeError:  # pandas.NA has no truth value
        return True


def _distinct_states(paths: list[list[Hashable]]) -> tuple[Hashable, ...]:
    labels: dict[Any, None] = {label: None for path in paths for label in path if not _is_missing(label)}
    try:
        return tuple(sorted(labels))
    except TypeError:
        return tuple(labels)


def _complete_windows(path: list[Hashable], position: dict[Hashable, int], width: int) -> list[tuple]:
    """Every run of `width` consecutive labels with none missing, as positions."""
    codes = [position.get(label) for label in path]
    windows = (tuple(codes[t : t + width]) for t in range(len(codes) - width + 1))
    return [window for window in windows if None not in window]
