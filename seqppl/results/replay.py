"""Asking the observed site's distribution a question, once for each draw of the parameters.

Nothing here knows which model it holds, so a model that a user wrote gets every answer too.
"""

import copy
from collections.abc import Iterator
from typing import Any, Literal, Self

import jax
import numpy as np
import pandas as pd

from seqppl.arguments import require_whole
from seqppl.data import Sequences
from seqppl.density.observed import ObservedData, ObservedSite
from seqppl.density.preparation import ModelInfo
from seqppl.density.program import Program, is_user_function
from seqppl.density.story_site import StorySite
from seqppl.density.target import pick
from seqppl.density.user_models import UserSite
from seqppl.distributions import SequenceDistribution, UnsupportedQuery
from seqppl.results.asking import Asker, Continuations, Question, Sample, Unseen, evenly, one_step, stacked
from seqppl.results.memo import Memo
from seqppl.results.new_groups.intercepts import NewGroups, has_new_groups, intercept_widths
from seqppl.runtime.compiling import random_keys
from seqppl.zoo.base import Model, Values
from seqppl.zoo.custom import is_story

# How many evenly spaced draws an answer comes from; with None, as many as its precision needs.
Draws = int | Literal["all"] | None

# A particle filter is run for this many of the draws.
_MAX_FILTER_RUNS = 200
# An answer that also averages over new groups' intercepts comes from at least this many draws.
_MIN_WITH_NEW_GROUPS = 2000


class Replay:
    """Maps questions over the draws. Its `site` says what is observed, and whether a question makes sense."""

    def __init__(self, model: Model, program: Program, info: ModelInfo, data: Sequences, draws: Values) -> None:
        self.program, self.info, self.data, self.model = program, info, data, model
        self.draws = {
            latent.name: draws[latent.name].reshape(-1, *draws[latent.name].shape[2:]) for latent in info.latent_sites
        }
        # With every parameter known there is nothing to draw, and one answer is all there is.
        self.count = len(next(iter(self.draws.values()), [None]))
        kind = StorySite if is_story(model) else UserSite if is_user_function(model) else ObservedSite
        self.site = kind(model, program, info, data, pick(self.draws, 0))
        if not info.exact and self.count > _MAX_FILTER_RUNS:
            self.draws = pick(self.draws, np.arange(_MAX_FILTER_RUNS) * self.count // _MAX_FILTER_RUNS)
            self.count = _MAX_FILTER_RUNS
        self.memo, self.thinned = Memo(), False

    def __copy__(self) -> Self:
        """A copy is made to be given other draws, so it remembers nothing."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), memo=Memo())
        return other

    def thin(self, draws: Draws) -> Self:
        """A copy that has so many evenly spaced draws, and uses them all. With None, itself."""
        if draws is None:
            return self
        other = copy.copy(self)
        other.thinned, other.count = True, self._at_most(draws)
        other.draws = pick(self.draws, evenly(other.count, self.count))
        return other

    def _at_most(self, draws: Draws) -> int:
        if isinstance(draws, str) and draws != "all":
            raise ValueError(f"draws must be a whole number, or 'all'; got {draws!r}.")
        return (
            self.count if draws is None or draws == "all" else min(require_whole("draws", draws, minimum=1), self.count)
        )

    @property
    def law(self) -> SequenceDistribution:
        return self.site.law

    def observe(self, data: Any = None) -> ObservedData:
        return self.site.observe(data)

    def ahead(
        self, steps: int | None, data: Any = None, future: Any = None, times: Any = None
    ) -> tuple[ObservedData, np.ndarray]:
        return self.site.ahead(self.first_terms, steps, data, future, times)

    def require_exact(self) -> None:
        if not self.info.exact:
            raise UnsupportedQuery(
                "LOO would be invalid here: a particle filter only estimates the likelihood, and LOO's importance "
                "weights need it exactly. Compare such models with seqppl.backtest."
            )

    def new_groups(self, obs: ObservedData, *, all_informed: bool = False) -> NewGroups | None:
        """The groups in `obs` that have random intercepts and were not in the training data, if there are any."""
        if not has_new_groups(obs.program):
            return None
        widths = intercept_widths(self.model, self.info)
        return NewGroups(self.asker(obs), self.count, widths, all_informed=all_informed)

    def asker(self, obs: ObservedData) -> Asker:
        return Asker(obs, self.site.padded(obs), self.law, self.draws, self.site.values_move)

    def answers(self, obs: ObservedData, draws: Draws = None) -> int:
        """How many answers make an average over all that is unknown, if the posterior is thinned to `draws`."""
        count = self._at_most(draws)
        if self.info.exact:
            return max(count, _MIN_WITH_NEW_GROUPS) if has_new_groups(obs.program) else count
        # Known parameters are a single draw, but one run of a particle filter is no answer.
        return _MAX_FILTER_RUNS if self.count == 1 or has_new_groups(obs.program) else count

    def may_stop(self, obs: ObservedData) -> bool:
        """Whether an average may end once it is precise. New groups' intercepts are stratified over all its draws."""
        return not self.thinned and not has_new_groups(obs.program)

    def ask(
        self,
        question: Question | Continuations,
        obs: ObservedData,
        *,
        draws: int | None = None,
        seed: int = 0,
        rows: np.ndarray | None = None,
        chosen: np.ndarray | None = None,
        given: ObservedData | None = None,
    ) -> Iterator[Any]:
        """Answers for the `chosen` draws or evenly spaced ones, a chunk at a time. Too many `draws` repeats them.

        Each answer has its own draw of any new group's intercepts, given the values of `obs`, or those of `given`.
        """
        if draws is not None:
            require_whole("draws", draws, minimum=1)
        count = (draws or self.answers(obs)) if chosen is None else len(chosen)
        sample = self.sample(given or obs, count, seed)
        if chosen is not None and not sample.unseen:
            sample = sample._replace(chosen=chosen)
        return self.asker(obs)(question, *sample, rows=rows)

    def sample(self, obs: ObservedData, count: int, seed: int = 0) -> Sample:
        """Evenly spaced draws, each with its own key and its own intercepts for any new group."""
        unseen: Unseen = {}
        if groups := self.new_groups(obs):
            chosen, unseen = groups.draw(count, seed)
        else:
            chosen = evenly(count, self.count, seed)
        return Sample(chosen, random_keys(np.random.default_rng(seed), count), unseen)

    def collect(self, question: Question | Continuations, obs: ObservedData, **options: Any) -> Any:
        """The answers, stacked over draws."""
        return stacked(self.ask(question, obs, **options), options.get("draws") or self.answers(obs))

    def average(self, question: Question | Continuations, obs: ObservedData, **options: Any) -> Any:
        total, count = None, 0
        for chunk in self.ask(question, obs, **options):
            sums = jax.tree.map(lambda part: part.sum(0), chunk)
            total = sums if total is None else jax.tree.map(np.add, total, sums)
            count += len(jax.tree.leaves(chunk)[0])
        return jax.tree.map(lambda part: part / count, total)

    def first_terms(self, obs: ObservedData) -> np.ndarray:
        """log p(y[t] | y[:t]) at one draw, which shows what is scored and what is impossible."""
        chosen, keys = evenly(1, self.count), random_keys(np.random.default_rng(0), 1)
        return self.memo.get(obs.digest, lambda: next(self.asker(obs)(one_step, chosen, keys, {}))[0]).copy()

    def require_possible(self, obs: ObservedData) -> None:
        # The training data was possible at every draw, or it would not have been drawn.
        if obs is self.site.training or obs.memo.get("possible"):
            return
        if (impossible := np.isneginf(self.first_terms(obs))).any():
            row = int(impossible.argmax())
            raise ValueError(
                f"The observation at {obs.data.label(row)} (time step {row}) is impossible under the fitted model, "
                "given those before it. Check that value, or set it to NaN."
            )

    @property
    def notes(self) -> list[str]:
        """What the distribution has to say of an approximate likelihood."""
        if not self.info.approximate:
            return []
        law, value, _ = self.site.trace(self.data)
        return [note] if law.likelihood == "approximate" and (note := law.approximation(value)) else []

    def state_labels(self, count: int) -> pd.Index:
        labels = self.model.coords(self.data).get("state")
        if (
            labels is None
            and self.law.state_kind == "discrete"
            and not self.law.hidden
            and len(self.data.symbols or ()) == count
        ):
            labels = self.data.symbols
        return pd.Index(range(count) if labels is None else labels, name="state", tupleize_cols=False)
