"""Averages over the posterior: from one pass that the queries share, over as many draws as their precision needs.

The draws are taken in a fixed order in which every beginning is spread evenly over the chains. The pass stops when the
Monte Carlo standard error of every entry, measured against the average over all the draws, is within its tolerance.
Which questions share a pass depends on the model and the data alone, so no answer depends on what was asked before.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from seqppl.data import Sequences
from seqppl.density.observed import ObservedData
from seqppl.density.padding import only_ends_missing
from seqppl.results import questions, tables
from seqppl.results.asking import Question, Sample, one_step, stacked
from seqppl.results.questions import Together
from seqppl.results.replay import Replay
from seqppl.results.tally import Tally

# The standard errors that are allowed: of a probability; and of a mean or an sd, as a share of the sd.
PROBABILITY_ERROR, RELATIVE_ERROR = 0.01, 0.03
# Of the probabilities that a best path is read from, which matter only in near ties; and of a residual.
PATH_ERROR, RESIDUAL_ERROR = 0.03, 0.05
# No error is trusted before as many draws as make so many cells, within these bounds.
_CELLS_AT_LEAST, _LEAST_DRAWS = 1e7, (32, 512)
# A pass runs so far past the data, if it can, so that it holds the usual forecasts too.
HORIZON = 24
# In a panel that adds rows to each sequence. They may be so many, or half of those that it has.
_CHEAP_ROWS = 2500
# Up to this work for a draw, it is cheaper to answer every question in one pass than to compile a second program.
_BRIEF = 50_000
_KEPT_CELLS = 2_000_000


def _marginal_error(answer: Any) -> np.ndarray:
    """The variance between draws of each entry, in units of its squared tolerance."""
    if isinstance(answer, Tally):
        return answer.variance / PROBABILITY_ERROR**2
    means, variances = answer
    total = means.variance + variances.mean
    # A value that is known exactly varies by its rounding alone.
    total = np.where(total > (64 * np.finfo(float).eps * means.mean) ** 2, total, np.inf)
    of_sd = (variances.variance + 2 * means.variance**2) / (2 * total) ** 2
    return np.fmax(means.variance / total, of_sd) / RELATIVE_ERROR**2


def _residual_error(bounds: tuple[Tally, Tally]) -> np.ndarray:
    return np.fmin(bounds[0].variance, bounds[1].variance) / RESIDUAL_ERROR**2


_ERRORS: dict[Question, Callable[[Any], np.ndarray]] = {
    questions.filtered: _marginal_error,
    questions.smoothed: _marginal_error,
    questions.value_moments: _marginal_error,
    questions.symbol_probs: _marginal_error,
    questions.predicted_probs: _marginal_error,
    questions.path_posterior: lambda answer: answer[0].variance / PATH_ERROR**2,
    questions.residual_bounds: _residual_error,
}


class Pass(NamedTuple):
    """A program, and the data that it runs over."""

    together: Together
    obs: ObservedData
    rows: int  # how many of its rows anybody will ask about
    least: int  # the draws that it takes in any case
    places: np.ndarray | None  # where the rows that were asked about lie, if not at the beginning

    @property
    def key(self) -> Hashable:
        return self.together, self.obs.digest, self.rows


def least_draws(work: int) -> int:
    return int(np.clip(_CELLS_AT_LEAST / work, *_LEAST_DRAWS))


def with_horizon(replay: Replay, obs: ObservedData) -> tuple[ObservedData, int, np.ndarray | None]:
    """The data, padded, with `HORIZON` rows after each sequence if it can have them; and a `Pass`'s rows and places."""
    if "horizon" not in obs.memo:
        data, count, spaced, places = obs.data, len(obs.data.lengths), obs, None
        late = late_rows(data)
        is_cheap = HORIZON * count <= max(_CHEAP_ROWS, (len(data.values) - len(late)) / 2)
        spare = np.bincount(data.starts.cumsum()[late] - 1, minlength=count)
        added = (HORIZON - spare).clip(0) * (is_cheap and not obs.batch and replay.site.may_continue)
        if added[:-1].any():
            spaced, places = obs.spaced(np.append(added[:-1], 0))
        rows = len(data.values) + int(added.sum())
        obs.memo["horizon"] = replay.site.padded(spaced, rows), rows, places
    return obs.memo["horizon"]


def plan(replay: Replay, question: Question, obs: ObservedData) -> Pass:
    """The pass that answers this question."""
    law, (longer, rows, places) = replay.law, with_horizon(replay, obs)
    work = replay.asker(longer).work
    emits = law.state_kind == "discrete" and law.provides("emission")
    has_moments = law.provides("fitted_moments")
    states = [questions.smoothed, *[questions.occupancy] * emits, *[questions.value_moments] * (emits and has_moments)]
    shared: list[Question] = []
    # Only with an emission for each state can the smoother be far cheaper than the other answers.
    is_alike = law.jointly_normal or (law.state_kind == "discrete" and law.hidden and not emits)
    if replay.info.exact and not law.provides("network") and (is_alike or work <= _BRIEF):
        uncertain = law.hidden or not only_ends_missing(obs.data)
        wanted = {
            # Of discrete states, only a panel's overview asks which rows are scored.
            one_step: law.state_kind != "discrete" or (law.hidden and len(obs.data.lengths) > 1),
            questions.path_posterior: law.hidden and law.provides("path_posterior"),
            questions.value_moments: has_moments and not emits,
            questions.residual_bounds: law.provides("residual_bounds"),
        }
        shared = states * (uncertain and law.provides("smooth")) + [one for one, used in wanted.items() if used]
    group = next(group for group in (shared, states, [question]) if question in group)
    if question is questions.path_posterior and not law.hidden:
        # A chain of higher order looks ahead, and must know where its sequence ends.
        longer, rows, places = replace(obs, paddable=False), len(obs.data.values), None
    return Pass(Together(tuple(group)), longer, rows, min(least_draws(work), replay.answers(obs)), places)


@dataclass(frozen=True)
class Summary:
    """One question's answer, as a `Tally` for each of its arrays. Those may run on past the data."""

    replay: Replay
    obs: ObservedData
    sample: Sample  # the draws that were used, in their order
    tallies: Any

    def mean(self, rows: np.ndarray | None = None) -> Any:
        kept = slice(len(self.obs.data.values)) if rows is None else rows
        return jax.tree.map(lambda tally: tally.mean[kept], self.tallies)

    def draws(self, question: Question, rows: np.ndarray) -> np.ndarray:
        """[draw, row, ...] of an answer that is one array. It is asked again unless these rows were kept."""
        if self.tallies.has_kept(rows):
            return self.tallies.draws(rows)
        run, count = plan(self.replay, question, self.obs), len(self.sample.chosen)
        count = min(count, max(_KEPT_CELLS // (len(rows) * self.tallies.first[0].size), _LEAST_DRAWS[0]))
        chunks = self.replay.asker(run.obs)(run.together, *self.sample.part(slice(count)), expected=run.least)
        rows = rows if run.places is None else run.places[rows]
        return stacked((answers[run.together.questions.index(question)][:, rows] for answers in chunks), count)

    def again(
        self, question: Question, count: int, obs: ObservedData | None = None, rows: np.ndarray | None = None
    ) -> Iterator[Any]:
        """Another question, perhaps about other values, at the first `count` of the same draws."""
        return self.replay.asker(obs or self.obs)(question, *self.sample.part(slice(count)), rows=rows)


def late_rows(data: Sequences) -> np.ndarray:
    """The empty rows at the ends of sequences, which is where forecasts are."""
    sequence, time = data.starts.cumsum(), np.arange(len(data.values))
    last_seen = np.maximum.reduceat(np.where(np.isnan(data.table).all(1), -1, time), np.flatnonzero(data.starts))
    return np.flatnonzero(time > last_seen[sequence - 1])


def _tallies(question: Question, chunk: Any, late: np.ndarray, *, discrete: bool) -> Any:
    """Only what some query reads is kept, since a pass may be long."""
    are_moments = _ERRORS.get(question) is _marginal_error and isinstance(chunk, tuple)

    def tally(part: np.ndarray) -> Tally:
        if question is questions.occupancy:
            return Tally(spread=False, kept=max(_KEPT_CELLS // part[0].size, 1))
        if question not in _ERRORS or part.ndim > 3:
            return Tally(spread=False)
        if _ERRORS[question] is not _marginal_error or (are_moments and discrete):
            return Tally()
        kept_late = max(_KEPT_CELLS // max(len(late) * part[0, 0].size, 1), 4 * _LEAST_DRAWS[0])
        return Tally(kept=tables.components_kept(part[0].size) * are_moments, late=late, kept_late=kept_late)

    return jax.tree.map(tally, chunk)


def is_within(variances: np.ndarray, used: int, among: int) -> bool:
    """Whether the mean of `used` draws has a standard error of at most 1, as an estimate of the mean of them all."""
    return bool(np.max(variances, initial=0, where=np.isfinite(variances)) * (1 - used / among) <= used - 1)


def _is_precise(tallies: dict[Question, Any], used: int, among: int) -> bool:
    measured = {one: answer for one, answer in tallies.items() if one in _ERRORS and answer is not None}
    with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
        return all(is_within(_ERRORS[one](answer), used, among) for one, answer in measured.items())


def _carry_out(replay: Replay, run: Pass) -> tuple[Sample, dict[Question, Any]]:
    count = replay.answers(run.obs)
    may_stop = replay.may_stop(run.obs)
    sample, late = replay.sample(run.obs, count).nested(), late_rows(run.obs.data)
    late = late[late < run.rows]
    asked, used, due = run.together.questions, 0, run.least
    discrete = replay.law.state_kind == "discrete"
    tallies: dict[Question, Any] = {}
    for chunks in replay.asker(run.obs)(run.together, *sample, expected=run.least):
        chunks = jax.tree.map(lambda part: part[:, : run.rows], chunks)
        tallies = tallies or {
            one: _tallies(one, own, late, discrete=discrete) for one, own in zip(asked, chunks, strict=True)
        }
        for tally, part in zip(jax.tree.leaves(list(tallies.values())), jax.tree.leaves(chunks), strict=True):
            tally.add(part)
        used += len(part)
        if may_stop and due <= used < count:
            if _is_precise(tallies, used, count):
                break
            due = used + used // 4
    return sample.part(slice(used)), tallies


def survey(replay: Replay, question: Question, obs: ObservedData) -> Summary:
    """The answer over the posterior."""
    run = plan(replay, question, obs)

    def found(run: Pass) -> tuple[Sample, dict[Question, Any]]:
        return replay.memo.get(run.key, lambda: _carry_out(replay, run))

    sample, tallies = found(run)
    if tallies[question] is None:
        # Asked alone, it gives the reason for its refusal.
        sample, tallies = found(run._replace(together=Together((question,))))
    if (places := run.places) is None or question is questions.occupancy:
        return Summary(replay, obs, sample, tallies[question])
    return Summary(replay, obs, sample, jax.tree.map(lambda tally: tally.at(places), tallies[question]))


def scored_rows(replay: Replay, obs: ObservedData) -> np.ndarray:
    """Which rows the model scores: from the shared pass if that holds them, and else from one draw."""
    if len(plan(replay, one_step, obs).together.questions) > 1 and not replay.new_groups(obs):
        return ~np.isnan(survey(replay, one_step, obs).tallies.first[: len(obs.data.values)])
    return ~np.isnan(replay.first_terms(obs))


def start_compiling(replay: Replay) -> None:
    """Begin to compile the pass that the first queries need. Only the shapes of the draws matter."""
    law = replay.law
    if law.hidden or law.jointly_normal:
        run = plan(replay, questions.smoothed if law.hidden else questions.value_moments, replay.observe())
        replay.asker(run.obs).start(run.together, run.least)
