"""The random intercepts of groups that were not in the training data, inferred and integrated over.

That is done under each of some draws of the parameters, which stay as they were fitted. Only the model's
one-step densities are used, so it holds for any model and any parameter.
"""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtri, ndtri_exp

from seqppl.data.labels import listing
from seqppl.density.preparation import ModelInfo
from seqppl.density.program import Program
from seqppl.distributions import UnsupportedQuery
from seqppl.results.asking import Asker, Question, Unseen, evenly, one_step, phase, stacked
from seqppl.results.diagnostics import FitWarning
from seqppl.results.new_groups import importance
from seqppl.results.new_groups.blocks import find_blocks
from seqppl.results.new_groups.proposals import normalised
from seqppl.runtime.compiling import random_keys
from seqppl.zoo.base import Model
from seqppl.zoo.formulas.effects import scores_site

# The most intercepts that may have to be inferred jointly, because sequences share them: once, and row by row.
MAX_JOINT, MAX_JOINT_IN_TURN = 60, 30
# As many draws of the parameters are used as make so many cells in one stage of points, within these bounds.
_CELLS_IN_STAGE = 6e6
_DRAWS = (8, 128)
_CELLS_AT_ONCE = 300_000


def has_new_groups(program: Program) -> bool:
    return any(level.min() < 0 for level in group_levels(program).values())


def group_levels(program: Program) -> dict[str, np.ndarray]:
    designs = program.inputs["designs"].values() if program.model.formulas else ()
    return {group: level for rows in designs for group, level in rows["levels"].items()}


def intercept_widths(model: Model, info: ModelInfo) -> dict[str, dict[str, int]]:
    """By grouping and parameter: how many intercepts one group has."""
    sizes, widths = {latent.name: latent.size for latent in info.latent_sites}, dict[str, dict[str, int]]()
    for name, design in model.designs.items():
        for group, levels in design.groups.items():
            widths.setdefault(group, {})[name] = sizes.get(scores_site(name, group), 0) // len(levels)
    return widths


class Weighted(NamedTuple):
    """Answers [draw, row, point, ...], for points that are weighted by the data up to and including each row."""

    log_weights: np.ndarray
    terms: np.ndarray  # the one-step scores
    answers: Any
    numbers: np.ndarray  # of the draws, among those used
    points: Any = None  # [draw, block, point, coordinate]

    def _log_weights_before(self) -> np.ndarray:
        before = self.log_weights - np.nan_to_num(self.terms, posinf=0, neginf=0)
        return before - logsumexp(before, -1, keepdims=True)

    def log_scores(self) -> np.ndarray:
        """[draw, row]: log p(y[t] | the past)."""
        before = self._log_weights_before()
        return logsumexp(before + np.where(before > -np.inf, self.terms, 0), -1)

    def normal_scores(self) -> list[np.ndarray]:
        """For answers that are normal scores of a predictive CDF: those of the mixture, each from its nearer tail."""
        before, mixed = self._log_weights_before(), []
        for scores in self.answers:
            weights = before.reshape(before.shape + (1,) * (scores.ndim - 3))
            scores = np.where(weights > -np.inf, scores, 0)
            below, above = (logsumexp(weights + log_ndtr(sign * scores), 2) for sign in (1, -1))
            mixed.append(np.where(below < above, 1, -1) * ndtri_exp(np.minimum(below, above)))
        return mixed

    def equally_weighted(self, each: int) -> Any:
        """[answer, row, ...]: `each` answers for every draw, by systematic resampling at each row."""
        uniforms = (np.arange(each) + phase(self.numbers)[:, None, None]) / each
        points = importance.resampled(normalised(self.log_weights), uniforms).swapaxes(1, 2)
        where = np.arange(len(points))[:, None, None], np.arange(points.shape[-1]), points
        return jax.tree.map(lambda part: part[where].reshape(-1, part.shape[1], *part.shape[3:]), self.answers)


class NewGroups:
    """The new groups in some observed data.

    Attributes:
        chosen: the draws of the parameters under which their intercepts are inferred.
    """

    def __init__(self, asker: Asker, draws: int, widths: dict[str, dict[str, int]], *, all_informed: bool) -> None:
        self._asker, self._draws, self._widths = asker, draws, widths
        levels = {group: level for group, level in group_levels(asker.obs.program).items() if level.min() < 0}
        totals = {group: sum(widths[group].values()) for group in levels}
        self._blocks = find_blocks(asker.obs.data, levels, totals, all_informed)
        self._dimension = max(self._blocks.dimension, 1)
        self.stage_size = importance.stage_size(self._dimension)
        # An exact filter's few states add less to its time than to its cells.
        work = asker.cells if asker.law.stochastic else np.sqrt(asker.cells * len(asker.obs.data.values))
        affordable = _CELLS_IN_STAGE / (self.stage_size * work * self._dimension**0.5)
        self.chosen = evenly(2 ** int(np.log2(np.clip(affordable, *_DRAWS))), draws)

    def _unseen(self, informed: np.ndarray, uninformed: np.ndarray) -> Unseen:
        """From [answer, block, coordinate] and [answer, intercept]."""
        flat = np.hstack([informed[..., : self._blocks.dimension].reshape(len(informed), -1), uninformed])
        unseen: Unseen = {}
        for group, places in self._blocks.places.items():
            widths = self._widths[group]
            for name, own in zip(widths, np.split(places, np.cumsum(list(widths.values()))[:-1], 1), strict=True):
                if own.size:
                    unseen.setdefault(name, {})[group] = flat[:, own]
        return unseen

    def _evaluate(self, question: Question, numbers: np.ndarray, points: np.ndarray, stage: int) -> Any:
        """Increments, scores and answers, each [draw, row, point, ...], at points [draw, block, point, coordinate]."""
        size, generators = points.shape[2], [np.random.default_rng([number, stage, 1]) for number in numbers]
        uninformed = np.vstack([rng.normal(size=(size, self._blocks.uninformed)) for rng in generators])
        unseen = self._unseen(points.swapaxes(1, 2).reshape(len(uninformed), -1, self._dimension), uninformed)
        # With one key for a draw, a particle filter's noise is much the same at all its points.
        keys = random_keys(np.random.default_rng(0), len(self.chosen))[numbers].repeat(size, 0)
        chunks = self._asker(question, self.chosen[numbers].repeat(size), keys, unseen, weighed=True)
        results = stacked(chunks, len(keys))
        return jax.tree.map(lambda part: part.reshape(-1, size, *part.shape[1:]).swapaxes(1, 2), results)

    def _accumulated(self, increments: np.ndarray, in_turn: bool) -> np.ndarray:
        """Each block's log-likelihood: in all, or up to each of its rows."""
        increments = increments[:, self._blocks.order]
        possible = increments > -np.inf
        if not possible.all():
            # A value that is impossible at every point says nothing about them.
            increments = np.where(possible, increments, np.where(possible.any(-1, keepdims=True), -np.inf, 0))
        ends = self._blocks.counts.cumsum()
        if not in_turn:
            return np.add.reduceat(increments, ends - self._blocks.counts, 1)
        return np.concatenate([block.cumsum(1) for block in np.split(increments, ends[:-1], 1)], 1)

    def _sample(self, question: Question, numbers: np.ndarray, in_turn: bool) -> tuple[importance.Sample, list[Any]]:
        """The points for some of the draws and, if `in_turn`, each stage's scores and answers."""
        stages: list[Any] = []

        def log_likelihood(points: np.ndarray, draws: np.ndarray) -> np.ndarray:
            increments, *kept = self._evaluate(question, numbers[draws], points, len(stages))

            def for_all_draws(part: np.ndarray) -> np.ndarray:
                whole = np.zeros((len(numbers), *part.shape[1:]))
                whole[draws] = part
                return whole

            stages.append(jax.tree.map(for_all_draws, kept) if in_turn else None)
            return self._accumulated(increments, in_turn)

        counts = self._blocks.counts if in_turn else np.ones_like(self._blocks.counts)
        return importance.adaptive_sample(log_likelihood, counts, self._dimension, numbers), stages

    def _samples(self, question: Question, in_turn: bool) -> Iterator[tuple[np.ndarray, importance.Sample, list[Any]]]:
        limit = MAX_JOINT_IN_TURN if in_turn else MAX_JOINT
        if self._dimension > limit:
            raise UnsupportedQuery(
                f"New groups of {listing(self._blocks.places)} tie {self._dimension:,} unknown random intercepts "
                f"together, and the limit for this is {limit}. Ask about fewer of them at a time, or fit again with "
                "some data from each group that they share."
            )
        at_once = max(_CELLS_AT_ONCE // (self.stage_size * max(self._asker.cells, self._dimension**4 // 8)), 1)
        reliable = True
        for first in range(0, len(self.chosen), at_once):
            numbers = np.arange(first, min(first + at_once, len(self.chosen)))
            sample, stages = self._sample(question, numbers, in_turn)
            reliable &= bool(sample.enough.all())
            yield numbers, sample, stages
        if not reliable:
            warnings.warn(
                "The random intercepts of a new group could not be integrated over reliably, so this answer is rough. "
                "Check its data for a drift or a wild value, or fit again with that data.",
                FitWarning,
                stacklevel=2,
            )

    def draw(self, count: int, seed: int) -> tuple[np.ndarray, Unseen]:
        """Draws of the parameters, each with intercepts drawn given all the data, and spread as evenly as may be."""
        rng = np.random.default_rng([seed, 1])

        def strata(*shape: int) -> np.ndarray:
            return rng.permuted(np.broadcast_to(np.arange(shape[-1]), shape), axis=-1)

        uninformed = ndtri((strata(self._blocks.uninformed, count).T + rng.random((count, 1))) / count)
        if not self._blocks.dimension:
            return evenly(count, self._draws, seed), self._unseen(np.empty((count, 0, 0)), uninformed)
        memo, blocks, draws = self._asker.obs.memo, len(self._blocks.counts), len(self.chosen)
        if "intercepts" not in memo:
            memo["intercepts"] = [(numbers, sample) for numbers, sample, _ in self._samples(one_step, False)]
        each, parts = -(-count // draws), []
        offsets = (strata(blocks, draws).T + rng.random((draws, blocks))) / draws
        for numbers, (points, log_weights, _) in memo["intercepts"]:
            order = points[..., 0].argsort(-1)
            weights = normalised(np.take_along_axis(log_weights, order, -1))
            uniforms = (strata(len(numbers), blocks, each) + offsets[numbers, :, None]) / each
            taken = np.take_along_axis(order, importance.resampled(weights, uniforms), -1)
            parts.append(np.take_along_axis(points, taken[..., None], 2).swapaxes(1, 2))
        kept = evenly(count, draws * each, seed)
        informed = np.concatenate(parts).reshape(draws * each, blocks, -1)[kept]
        return self.chosen[kept // each], self._unseen(informed, uninformed)

    def in_turn(self, question: Question) -> Iterator[Weighted]:
        """Answers that at each row rest on the past alone, for some draws at a time."""
        rows = self._blocks.order.argsort()
        for numbers, sample, stages in self._samples(question, True):
            terms, answers = jax.tree.map(lambda *parts: np.concatenate(parts, 2), *stages)
            stages.clear()
            yield Weighted(sample.log_weights[:, rows], terms, answers, numbers, sample.points)

    def at_end(self, question: Question, each: int) -> tuple[np.ndarray, Any, Unseen]:
        """At one sequence's last row: each draw's score, and `each` equally likely answers with their intercepts."""
        parts = []
        for whole in self.in_turn(question):
            log_weights, terms, answers = jax.tree.map(lambda part: part[:, -1:], whole[:3])
            last = Weighted(log_weights, terms, (answers, whole.points), whole.numbers)
            parts.append((last.log_scores(), *last.equally_weighted(each)))
        scores, answers, points = jax.tree.map(lambda *same: np.concatenate(same), *parts)
        return scores, answers, self._unseen(points, np.empty((len(points), 0)))
