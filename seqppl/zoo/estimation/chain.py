"""Starting values and the M-step of a hidden Markov chain."""

import numpy as np
from scipy.special import xlogy

from seqppl.data import Sequences
from seqppl.data.labels import positions
from seqppl.zoo.base import Values
from seqppl.zoo.estimation import clusters
from seqppl.zoo.estimation.tables import filled, normalised
from seqppl.zoo.regimes import RegimeModel


def guess_path(model: RegimeModel, features: np.ndarray, data: Sequences, rng: np.random.Generator) -> np.ndarray:
    """A random division of the time steps among the states, by era or by clusters. An outlier may get -1."""
    if rng.random() < (0.1 if model.recurrent else 0.8):
        progress = positions(data.lengths) / np.repeat(data.lengths, data.lengths)
        return np.searchsorted(rng.dirichlet(np.full(model.states, 2.0)).cumsum()[:-1], progress)
    path = clusters.random_division(features, model.states, rng)
    if model.moves == "banded":
        kept = path >= 0
        total, count = (np.bincount(path[kept], weights, model.states) for weights in (features[kept, 0], None))
        return np.where(kept, (total / np.maximum(count, 1)).argsort().argsort()[path], -1)
    return path


def guess_chain(model: RegimeModel, path: np.ndarray, data: Sequences) -> tuple[Values, np.ndarray]:
    """The chain that a path suggests, and soft weights of each state at each time."""
    counts = np.zeros((model.states, model.states))
    np.add.at(counts, (path[:-1], path[1:]), ~data.starts[1:] & (path[:-1] >= 0) & (path[1:] >= 0))
    weights = clusters.soft_weights(filled(data), path, model.states)
    transition = normalised((counts + 1 + 0.05 * counts.sum(1, keepdims=True) / model.states) * model.allowed)
    return {"transition": transition, "initial": normalised(weights[data.starts].sum(0) + 1)}, weights


def maximise_chain(model: RegimeModel, first: np.ndarray, moves: np.ndarray, values: Values) -> Values:
    updates = {} if "initial" in model.formulas else {"initial": normalised(first)}
    if "transition" in model.formulas or "transition" in model.fixed:
        return updates
    if model.start_rule == "stationary" and not model.given("initial") and "initial" not in model.formulas:
        return {"transition": _stationary_m_step(first, moves, values["transition"], values["initial"])}
    return updates | {"transition": normalised(moves, values["transition"])}


def _stationary_m_step(first: np.ndarray, moves: np.ndarray, old: np.ndarray, long_run: np.ndarray) -> np.ndarray:
    """Raise moves . log A + first . log stationary(A), which has no closed-form maximum.

    The slope of the second term in A[i, j] is stationary[i] (Z w)[j], with Z the fundamental matrix and
    w = first / stationary. It joins the counts, and the step is halved until the objective has risen.
    """
    identity = np.eye(len(old))

    def objective(transition: np.ndarray) -> float:
        shares = np.linalg.lstsq((identity - transition + 1).T, np.ones(len(old)))[0]
        return xlogy(moves, transition).sum() + xlogy(first, np.maximum(shares, 0)).sum()

    weights = np.divide(first, long_run, out=np.zeros(len(old)), where=long_run > 0)
    pull = np.linalg.lstsq(identity - old + long_run, weights)[0]
    proposal = normalised(moves + old * np.outer(long_run, pull - pull.min()), old)
    before = objective(old)
    steps = (old + (proposal - old) / 2**halvings for halvings in range(30))
    return next((step for step in steps if objective(step) >= before), old)
