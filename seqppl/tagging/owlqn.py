"""OWL-QN, the orthant-wise L-BFGS for an L1 penalty, with a preconditioner. Without a penalty it is plain L-BFGS.

SciPy's has neither, and at a few hundred thousand parameters its own bookkeeping costs more than the gradient.
"""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy

_MEMORY = 6
# Progress is judged, and the preconditioner renewed, over so many iterations.
_PERIOD = 10
_HALVINGS = 40


class OptimisationResult(NamedTuple):
    point: np.ndarray
    trace: np.ndarray  # the value at the start and after each iteration
    converged: bool


def _direction(gradient: np.ndarray, history: Any, preconditioner: np.ndarray) -> np.ndarray:
    """The two-loop recursion, over (step, fall in the gradient, their product)."""
    direction, alphas = gradient.copy(), []
    for step, fall, product in reversed(history):
        alphas.append(step @ direction / product)
        direction = daxpy(fall, direction, a=-alphas[-1])
    direction *= preconditioner
    if history:
        _, fall, product = history[-1]
        direction *= product / (fall @ (fall * preconditioner))
    for (step, fall, product), alpha in zip(history, reversed(alphas), strict=True):
        direction = daxpy(step, direction, a=alpha - fall @ direction / product)
    return direction


def owlqn(
    function: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    curvature: Callable[[], np.ndarray],
    l1_weights: np.ndarray | None,
    tolerance: float,
    max_iterations: int,
    tick: Callable[[], Any],
) -> OptimisationResult:
    """Maximise `function(z) - l1_weights @ abs(z)` until ten iterations gain less than `tolerance`.

    `function` is smooth and gives its gradient. `curvature()` estimates its Hessian's diagonal at the last point seen.
    """

    def evaluate(z: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = function(z)
        return value if l1_weights is None else value - l1_weights @ np.abs(z), gradient

    point, (value, gradient) = start, evaluate(start)
    trace = [value]
    history: deque[Any] = deque(maxlen=_MEMORY)
    for iteration in range(max_iterations):
        if iteration < _PERIOD or iteration % _PERIOD == 0:
            preconditioner = 1 / curvature()
        pseudo_gradient = gradient
        if l1_weights is not None:
            penalty = np.where(point == 0, gradient.clip(-l1_weights, l1_weights), l1_weights * np.sign(point))
            pseudo_gradient = gradient - penalty
            orthant = np.sign(np.where(point == 0, pseudo_gradient, point)) * (l1_weights > 0)
        direction = _direction(pseudo_gradient, history, preconditioner)
        if l1_weights is not None:
            direction[(point == 0) & (l1_weights > 0) & (direction * pseudo_gradient <= 0)] = 0
        predicted_gain = pseudo_gradient @ direction
        for _ in range(_HALVINGS):
            trial = point + direction
            if l1_weights is not None:
                trial[trial * orthant < 0] = 0
            step, (reached, new_gradient) = trial - point, evaluate(trial)
            if reached > value + 1e-4 * max(pseudo_gradient @ step, 0):
                break
            if predicted_gain < 1e-6 * tolerance:
                return OptimisationResult(point, np.array(trace), True)
            direction /= 2
        else:
            if not history:
                return OptimisationResult(point, np.array(trace), predicted_gain < tolerance)
            history.clear()
            continue
        fall = gradient - new_gradient
        if (product := step @ fall) > 0:
            history.append((step, fall, product))
        point, value, gradient = trial, reached, new_gradient
        trace.append(value)
        tick()
        if len(trace) > _PERIOD and value - trace[-1 - _PERIOD] < tolerance:
            return OptimisationResult(point, np.array(trace), True)
    return OptimisationResult(point, np.array(trace), False)
