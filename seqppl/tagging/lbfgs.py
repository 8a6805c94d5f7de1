"""L-BFGS for very many parameters: preconditioned, and orthant-wise where there is an L1 penalty.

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


class Climb(NamedTuple):
    point: np.ndarray
    trace: np.ndarray  # the value at the start and after each iteration
    converged: bool


def _direction(slope: np.ndarray, history: Any, inverse: np.ndarray) -> np.ndarray:
    """The two-loop recursion, over (step, fall in the gradient, their product)."""
    direction, shares = slope.copy(), []
    for step, fall, product in reversed(history):
        shares.append(step @ direction / product)
        direction = daxpy(fall, direction, a=-shares[-1])
    direction *= inverse
    if history:
        _, fall, product = history[-1]
        direction *= product / (fall @ (fall * inverse))
    for (step, fall, product), share in zip(history, reversed(shares), strict=True):
        direction = daxpy(step, direction, a=share - fall @ direction / product)
    return direction


def maximise(
    function: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    curvature: Callable[[], np.ndarray],
    kinks: np.ndarray | None,
    *,
    tolerance: float,
    max_iterations: int,
    tick: Callable[[], Any],
) -> Climb:
    """Climb `function(z) - kinks @ abs(z)` until ten iterations gain less than `tolerance`.

    `function` is smooth and gives its gradient. `curvature()` is about its diagonal curvature at the last point seen.
    """

    def evaluate(z: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = function(z)
        return value if kinks is None else value - kinks @ np.abs(z), gradient

    point, (value, gradient) = start, evaluate(start)
    trace = [value]
    history: deque[Any] = deque(maxlen=_MEMORY)
    for iteration in range(max_iterations):
        if iteration < _PERIOD or iteration % _PERIOD == 0:
            inverse = 1 / curvature()
        slope = gradient
        if kinks is not None:
            slope = np.where(point == 0, gradient - gradient.clip(-kinks, kinks), gradient - kinks * np.sign(point))
            side = np.sign(np.where(point == 0, slope, point)) * (kinks > 0)
        direction = _direction(slope, history, inverse)
        if kinks is not None:
            direction[(point == 0) & (kinks > 0) & (direction * slope <= 0)] = 0
        promised = slope @ direction
        for _ in range(_HALVINGS):
            trial = point + direction
            if kinks is not None:
                trial[trial * side < 0] = 0
            step, (reached, new_gradient) = trial - point, evaluate(trial)
            if reached > value + 1e-4 * max(slope @ step, 0):
                break
            if promised < 1e-6 * tolerance:
                return Climb(point, np.array(trace), True)
            direction /= 2
        else:
            if not history:
                return Climb(point, np.array(trace), promised < tolerance)
            history.clear()
            continue
        fall = gradient - new_gradient
        if (product := step @ fall) > 0:
            history.append((step, fall, product))
        point, value, gradient = trial, reached, new_gradient
        trace.append(value)
        tick()
        if len(trace) > _PERIOD and value - trace[-1 - _PERIOD] < tolerance:
            return Climb(point, np.array(trace), True)
    return Climb(point, np.array(trace), False)
