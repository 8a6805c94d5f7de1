"""The search for the highest optima: many starts, and then moves that split, merge and swap hidden states."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from seqppl.density.target import POSTERIOR, Objective, Symmetry, Target, constrain, locate, pick, stack
from seqppl.infer.estimate import Task
from seqppl.infer.optimise.lbfgs import FIRST_ROUND, MAX_ITERATIONS, OptimisationResult, maximise
from seqppl.infer.optimise.screening import screen
from seqppl.infer.optimise.starts import Starts, scores_at
from seqppl.infer.relabelling.symmetry import candidate_axes, find_symmetry, generic_near, swap
from seqppl.zoo.base import Values

# With more coordinates than this, only the leading third of the starts go on after a first round.
_MANY_COORDINATES = 40
# In each round of moves: how many states are tried as the one to give up, and how many moves are followed to the top.
_SPARE_STATES = 3
_FINALISTS = 3
_MAX_SPLITS = 24
_MIN_GAIN = 0.05
_TOLERANCE = 1e-3
# With much data: how many starts run at a time, and how many must agree.
_GROUP, _AGREEING = 6, 4


def ranked(results: list[OptimisationResult]) -> list[OptimisationResult]:
    return sorted(results, key=lambda result: -result.value)


def _distinct(results: list[OptimisationResult]) -> list[OptimisationResult]:
    """Of ranked results, the stationary ones that differ in height."""
    peaks = [result for result in results if result.stationary]
    return [peak for k, peak in enumerate(peaks) if not k or peak.value < peaks[k - 1].value - 1e-3]


class Search:
    """Optima of one objective. `sound` says which may be built on: an unbounded density rises highest where useless."""

    def __init__(
        self,
        task: Task,
        target: Target,
        objective: Objective,
        unit: np.ndarray,
        sound: Callable[[OptimisationResult], bool] = lambda result: result.stationary,
        iterations: int = MAX_ITERATIONS,
    ) -> None:
        self.task, self.target, self.objective, self.unit = task, target, objective, unit
        self.sound, self.iterations = sound, iterations

    def maximise(self, start: Any, iterations: int | None = None) -> OptimisationResult:
        return maximise(
            self.target,
            self.objective,
            start,
            self.unit,
            _TOLERANCE,
            min(iterations or self.iterations, self.iterations),
        )

    def _first_rounds(self, points: np.ndarray, bar: float = -np.inf) -> list[OptimisationResult]:
        """A short run from each point. With much data, those that stay far below the `bar` or the best are left out."""
        if not len(points):
            return []
        if self.objective == POSTERIOR:
            return screen(self.target, points, self.unit, _TOLERANCE, bar if self.task.much_data else None)
        if len(points) > 1 and self.iterations >= FIRST_ROUND:
            # The Jacobian keeps every other run off the boundaries, where it would stall, until it has found a hill.
            points = points.copy()
            points[1::2] = [result.z for result in screen(self.target, points[1::2], self.unit, 0.1)]
        return [self.maximise(z, FIRST_ROUND) for z in points]

    def _finish(self, begun: list[OptimisationResult], count: int) -> list[OptimisationResult]:
        """Go on with the most promising until `count` of them have ended soundly, or twice as many have been tried."""
        finished, found = [], 0
        for result in ranked(begun)[: 2 * count]:
            finished.append(result if result.converged else self.maximise(result))
            found += count < len(begun) and self.sound(finished[-1])
            if found == count:
                break
        return ranked(finished)

    def from_starts(self, starts: Starts, report: Callable[[int], object]) -> list[OptimisationResult]:
        """With much data the best starts go first, and the rest are spared once several agree on the highest peak."""
        sparing = self.task.much_data and self.task.starts is None and self.objective == POSTERIOR
        group, begun, bar = _GROUP if sparing or self.objective != POSTERIOR else len(starts.points), [], -np.inf
        for first in range(0, len(starts.points), group):
            begun += self._first_rounds(starts.points[first : first + group], bar)
            report(len(starts.points[first : first + group]))
            heights = np.array([result.value for result in begun if result.stationary])
            bar = heights.max(initial=-np.inf)
            if sparing and (heights > ranked(begun)[0].value - _MIN_GAIN).sum() >= _AGREEING:
                break
        many = self.target.size > _MANY_COORDINATES
        return self._finish(begun, max(len(begun) // 3, _FINALISTS) if many else len(begun))

    def symmetry_at(self, result: OptimisationResult) -> Symmetry | None:
        generic = generic_near(result.z, self.unit, self.task.rng)
        return find_symmetry(self.target, self.task.model, self.task.info, generic)

    def best(self, results: list[OptimisationResult]) -> OptimisationResult | None:
        return next((result for result in ranked(results) if self.sound(result)), None)

    def with_moves(self, results: list[OptimisationResult]) -> list[OptimisationResult]:
        """These optima, and those that moves reach from the best, for as long as that improves it."""
        task, states = self.task, self.task.info.states
        if not task.searches_widely or not states or states < 2:
            return results
        if self.objective != POSTERIOR:
            # Under the likelihood, moves that begin a collapse would look best. The posterior gives them no reward.
            guide, leaders = Search(task, self.target, POSTERIOR, self.unit), ranked(results)[:_FINALISTS]
            origins = [(self.best(results) or leaders[0]).z, *(result.start for result in leaders)]
            found = guide.with_moves(guide._finish([guide.maximise(z, FIRST_ROUND) for z in origins], _FINALISTS))
            return ranked(results + [self.maximise(result.z) for result in _distinct(found)[:_FINALISTS]])
        best = self.best(results)
        base, height = (best, best.value) if best else (results[0], -np.inf)
        symmetry = self.symmetry_at(base)
        free = symmetry is not None and symmetry.only is None and symmetry.classes is None
        layout = symmetry or Symmetry(states, next(candidate_axes(task.model, task.info), ()), True)
        for _ in range(2 * states if layout.axes and not layout.chains else 0):
            points = self._splits(layout, base) + ([] if free else self._swaps(layout, base))
            found = self._finish(self._first_rounds(np.array(points), height), _FINALISTS)
            results, better = results + found, self.best(found)
            if better is None or better.value < height + _MIN_GAIN:
                break
            base, height = better, better.value
        return ranked(results)

    def _points(self, candidates: list[Values]) -> tuple[np.ndarray, np.ndarray]:
        points = locate(self.target, stack(candidates))
        return points, scores_at(self.target, points)

    def _swaps(self, layout: Symmetry, result: OptimisationResult) -> list[np.ndarray]:
        """Where priors, known labels or forbidden moves tell states apart, the right states may have wrong labels."""
        values, pairs = self._values(result.z), itertools.combinations(range(layout.states), 2)
        points, scores = self._points([self._moved(layout, values, swap(layout.states, *pair)) for pair in pairs])
        return [points[k] for k in np.argsort(-scores)[: 2 * _FINALISTS] if np.isfinite(scores[k])]

    def _values(self, z: np.ndarray) -> Values:
        return pick(constrain(self.target, z[None]), 0)

    def _moved(self, layout: Symmetry, values: Values, order: np.ndarray) -> Values:
        """The states in this order, which may name one twice. No probability is left so small as to stay so."""
        moved, twins = layout.permute(values, order), (order[:, None] == order) & (1 - np.eye(len(order)) > 0)
        for latent in self.target.latent_sites:
            axes = dict(layout.axes).get(latent.name)
            if latent.is_simplex and axes:
                value = moved[latent.name]
                # Halves of a state that seldom trade places are the easier to pull apart.
                value = value * np.where(twins, 0.1, 1) if axes == (value.ndim - 2, value.ndim - 1) else value
                moved[latent.name] = value + 0.02 / value.shape[-1]
            elif axes == (0, 1) and not latent.has_units and (value := moved[latent.name]).any():
                # Rates of moves. One that lands where it was zero, as between the halves of a state, starts small.
                moved[latent.name] = np.where(value > 0, value, 0.1 * value[value > 0].mean())
        return moved

    def _splits(self, layout: Symmetry, result: OptimisationResult) -> list[np.ndarray]:
        """Points at which a state that is little missed has given up its place to half of another."""
        states, values, rng = layout.states, self._values(result.z), self.task.rng

        def copied(spare: int, split: int) -> Values:
            return self._moved(layout, values, np.where(np.arange(states) == spare, split, np.arange(states)))

        others = (np.arange(states) + rng.integers(1, states, states)) % states
        spares = np.argsort(-self._points([copied(*pair) for pair in enumerate(others.tolist())])[1])[:_SPARE_STATES]
        pairs = [(spare, split) for spare in spares for split in range(states) if split != spare]
        # About what one observation says, which is how far apart the halves of a state may lie.
        reach = np.minimum(result.widths * np.sqrt(len(self.task.data.values) / states), self.unit)
        own = {name: axes[0] for name, axes in layout.axes if len(axes) == 1}
        simplices = {latent.name for latent in self.target.latent_sites if latent.is_simplex}
        candidates = []
        for spare, split in (pairs * 2 if states == 2 else pairs)[: max(_MAX_SPLITS, states - 1)]:
            step, candidate = 0.6 * reach * rng.choice([-1, 1], len(reach)), copied(spare, split)
            halves = constrain(self.target, np.stack([result.z + step, result.z - step]))
            for name, axis in own.items():
                both = halves[name].take(split, axis + 1)
                np.moveaxis(candidate[name], axis, 0)[[spare, split]] = both + 0.01 * (name in simplices)
            candidates.append(candidate)
        points, scores = self._points(candidates)
        return list(points[np.isfinite(scores)])
