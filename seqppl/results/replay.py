"""Asking the observed site's distribution a question, once for each draw of the parameters.

Nothing here knows which model it holds, so a model that a user wrote gets every answer too.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
import pandas as pd

from seqppl.arguments import require_whole
from seqppl.data import Sequences, covariate_table, with_future
from seqppl.data.covariates import changing_covariates
from seqppl.data.new_data import read_like
from seqppl.density.preparation import ModelInfo
from seqppl.density.program import Program
from seqppl.density.target import pick
from seqppl.distributions import SequenceDistribution, UnsupportedQuery
from seqppl.results.asking import Asker, Continuations, Question, Unseen, evenly, one_step, stacked
from seqppl.results.drift import ChangeDetector
from seqppl.results.new_groups.intercepts import NewGroups, has_new_groups, intercept_widths
from seqppl.results.scenes import ObservedData, SiteInfo, alike, label_site, response_to_last_row, sight
from seqppl.runtime.compiling import random_keys
from seqppl.zoo.base import Model, Values
from seqppl.zoo.custom import Custom

# A particle filter is run for this many of the draws.
_MAX_FILTER_RUNS = 200
# An answer that also averages over new groups' intercepts comes from at least this many draws.
_MIN_WITH_NEW_GROUPS = 2000


class Replay:
    def __init__(self, model: Model, program: Program, info: ModelInfo, data: Sequences, draws: Values) -> None:
        self.program, self.info, self.data, self.model = program, info, data, model
        self.draws = {
            latent.name: draws[latent.name].reshape(-1, *draws[latent.name].shape[2:]) for latent in info.latent_sites
        }
        # With every parameter known there is nothing to draw, and one answer is all there is.
        self.count = len(next(iter(self.draws.values()), [None]))
        self._watch = ChangeDetector(program, info)
        if not info.exact and self.count > _MAX_FILTER_RUNS:
            self.draws = pick(self.draws, np.arange(_MAX_FILTER_RUNS) * self.count // _MAX_FILTER_RUNS)
            self.count = _MAX_FILTER_RUNS

    def require_unchanged(self) -> None:
        if len(self.info.observed) != 1:
            raise UnsupportedQuery(
                f"This needs a model with one observed site from seqppl.distributions, and {self.model} has "
                f"{len(self.info.observed)}. For several sequences, write the model for one and pass a list."
            )
        if not self._watch.unchanged():
            raise UnsupportedQuery(
                f"{self.model} no longer computes what it did when it was fitted: a variable that it reads from "
                "outside has changed. Restore that variable, or bind it with functools.partial and fit again."
            )

    def _look(self, data: Sequences) -> SiteInfo:
        return sight(self.program if data is self.data else self.program.on(data), pick(self.draws, 0))

    @cached_property
    def law(self) -> SequenceDistribution:
        """The observed site's distribution at the first draw: good for its type and shapes."""
        self.require_unchanged()
        return self._look(self.data).law

    @cached_property
    def values_move(self) -> bool:
        """Whether what the site observes depends on the parameters, as residuals of a regression do."""
        if not isinstance(self.model, Custom):
            return False
        elsewhere = {name: 1.01 * value + 0.01 for name, value in pick(self.draws, 0).items()}
        return not np.array_equal(self._look(self.data).value, sight(self.program, elsewhere).value, equal_nan=True)

    @cached_property
    def feeds_back(self) -> bool:
        """Whether the model uses its data out of sight of the filter, so that hiding a value would not hide it."""
        if not isinstance(self.model, Custom) or not self.law.varying:
            return self.values_move
        shuffled = replace(self.data, values=np.random.default_rng(0).permuted(self.data.values, axis=0))
        return self.values_move or not alike(self._look(self.data).parameters, self._look(shuffled).parameters)

    def require_exact(self) -> None:
        if not self.info.exact:
            raise UnsupportedQuery(
                "LOO would be invalid here: a particle filter only estimates the likelihood, and LOO's importance "
                "weights need it exactly. Compare such models with seqppl.backtest."
            )

    def require_generative(self, wanted: str) -> None:
        if self.values_move:
            raise UnsupportedQuery(
                f"{wanted} would be wrong for {self.model}: what it observes depends on its parameters. Observe y "
                "itself, and give the rest to the distribution, as in offset=TimeVarying(slope * x)."
            )
        if self.feeds_back:
            raise UnsupportedQuery(
                f"{wanted} would be wrong for {self.model}: its time-varying parameters are computed from the "
                "observations themselves. For lagged values, use Autoregressive or SwitchingAutoregressive."
            )

    def _scene_of(self, data: Sequences) -> ObservedData:
        law, program = self.law, self.program if data is self.data else self.program.on(data)
        if isinstance(self.model, Custom):
            seen, batch = label_site(data, self.info.observed[0], self._look)
        else:
            seen, batch = replace(data, values=program.y), ()
        # Where it can, the training program gives the distribution, so that new data moves none of its constants.
        return ObservedData(program if law.varying or batch or self.values_move else self.program, seen, batch)

    @cached_property
    def _standardises(self) -> bool:
        """Whether the site's first value depends on the data's last, as when the model standardises y."""
        if not isinstance(self.model, Custom) or self._training.batch or len(self.data.values) < 4:
            return False
        if np.array_equal(self._training.data.table, self.data.table, equal_nan=True):
            return False
        return bool(response_to_last_row(self.data, self._look)[: len(self.data.values) // 2].any())

    @cached_property
    def _training(self) -> ObservedData:
        return self._scene_of(self.data)

    @cached_property
    def changing(self) -> list[str]:
        """The covariates that changed within some training sequence."""
        return changing_covariates(self.data)

    def read(self, data: Any) -> Sequences:
        """New data, read as the training data was and held to the model's rules."""
        if not isinstance(data, Sequences):
            groups = [name for design in self.model.designs.values() for name in design.groups]
            data = read_like(data, self.data, self.model.covariates, groups)
            # What changed within the training subjects is no trait of a new one, even if it has not changed yet.
            covariate_table(data, [name for name in self.model.needed_ahead if name in self.changing], carry=False)
        if not isinstance(self.model, Custom) and len(data.columns) != len(self.data.columns):
            raise ValueError(
                f"The model was fitted to {len(self.data.columns)} columns, but the new data has {len(data.columns)}."
            )
        self.model.check(data)
        return data

    def scene(self, data: Any = None) -> ObservedData:
        self.require_unchanged()
        if data is None or data is self.data:
            return self._training
        if self._standardises:
            raise UnsupportedQuery(
                f"{self.model} transforms y by statistics of the whole series, which other data would change. "
                "Transform the data before fitting."
            )
        return self._scene_of(self.read(data))

    def ahead(self, steps: int, data: Any = None, future: Any = None) -> tuple[ObservedData, np.ndarray]:
        """The scene with each sequence continued by missing values, and the numbers of those rows."""
        require_whole("steps", steps, minimum=1)
        self.require_generative("A forecast")
        if future is not None and not self.model.covariates:
            raise ValueError(f"future= is for covariates, and {self.model} has none. Leave it out.")
        source = self.data if data is None else self.read(data)
        scene = self.scene(None if data is None else source)
        longer, is_new = scene.data.extended(steps)
        ahead = replace(scene, data=longer)
        if self.law.varying:
            continued = with_future(source, steps, future, self.model.needed_ahead, self.changing)[0]
            ahead = replace(ahead, program=self.program.on(continued))
            self.require_same_past(scene, ahead, ~is_new)
        return ahead, np.flatnonzero(is_new)

    def require_same_past(self, short: ObservedData, long: ObservedData, past: np.ndarray) -> None:
        """Refuse a user's model that, run over more steps, describes the earlier ones differently."""
        if not (isinstance(self.model, Custom) and self.law.varying):
            return
        error = UnsupportedQuery(
            f"{self.model} varies over time, and run for more steps it fails, or changes its account of the earlier "
            "ones. Build what varies at step t from t and from columns named in covariates=: not from an array "
            "outside the function, a statistic of y or of a covariate, or a fraction of len(y)."
        )
        try:
            terms = self.first_terms(long)[past]
        except (TypeError, ValueError) as cause:
            raise error from cause
        if self.info.exact and not np.allclose(terms, self.first_terms(short), rtol=1e-6, atol=1e-6, equal_nan=True):
            raise error

    def new_groups(self, scene: ObservedData, *, all_informed: bool = False) -> NewGroups | None:
        """The groups in the scene that have random intercepts and were not in the training data, if there are any."""
        if not has_new_groups(scene.program):
            return None
        widths = intercept_widths(self.model, self.info)
        return NewGroups(self.asker(scene), self.count, widths, all_informed=all_informed)

    def asker(self, scene: ObservedData) -> Asker:
        return Asker(scene, self.law, self.draws, self.values_move)

    def answers(self, scene: ObservedData, draws: int | None = None) -> int:
        """How many answers make an average over all that is unknown, if the posterior is thinned to `draws`."""
        count = self.count if draws is None else min(require_whole("draws", draws, minimum=1), self.count)
        if self.info.exact:
            return max(count, _MIN_WITH_NEW_GROUPS) if has_new_groups(scene.program) else count
        # Known parameters are a single draw, but one run of a particle filter is no answer.
        return _MAX_FILTER_RUNS if self.count == 1 or has_new_groups(scene.program) else count

    def ask(
        self,
        question: Question | Continuations,
        scene: ObservedData,
        *,
        draws: int | None = None,
        seed: int = 0,
        rows: np.ndarray | None = None,
        chosen: np.ndarray | None = None,
        given: ObservedData | None = None,
    ) -> Iterator[Any]:
        """Answers for the `chosen` draws or evenly spaced ones, a chunk at a time. Too many `draws` repeats them.

        Each answer has its own draw of any new group's intercepts, given the scene's values, or those of `given`.
        """
        if draws is not None:
            require_whole("draws", draws, minimum=1)
        count = (draws or self.answers(scene)) if chosen is None else len(chosen)
        unseen: Unseen = {}
        if groups := self.new_groups(given or scene):
            chosen, unseen = groups.draw(count, seed)
        elif chosen is None:
            chosen = evenly(count, self.count, seed)
        return self.asker(scene)(question, chosen, random_keys(np.random.default_rng(seed), count), unseen, rows=rows)

    def collect(self, question: Question | Continuations, scene: ObservedData, **options: Any) -> Any:
        """The answers, stacked over draws."""
        return stacked(self.ask(question, scene, **options), options.get("draws") or self.answers(scene))

    def average(self, question: Question | Continuations, scene: ObservedData, **options: Any) -> Any:
        total, count = None, 0
        for chunk in self.ask(question, scene, **options):
            sums = jax.tree.map(lambda part: part.sum(0), chunk)
            total = sums if total is None else jax.tree.map(np.add, total, sums)
            count += len(jax.tree.leaves(chunk)[0])
        return jax.tree.map(lambda part: part / count, total)

    def first_terms(self, scene: ObservedData) -> np.ndarray:
        """log p(y[t] | y[:t]) at one draw, which shows what is scored and what is impossible."""
        keys = random_keys(np.random.default_rng(0), 1)
        return next(self.asker(scene)(one_step, evenly(1, self.count), keys, {}))[0]

    def require_possible(self, scene: ObservedData) -> None:
        # The training data was possible at every draw, or it would not have been drawn.
        if scene is not self._training and (impossible := np.isneginf(self.first_terms(scene))).any():
            row = int(impossible.argmax())
            raise ValueError(
                f"The observation at {scene.data.label(row)} (time step {row}) is impossible under the fitted model, "
                "given those before it. Check that value, or set it to NaN."
            )

    @property
    def notes(self) -> list[str]:
        """What the distribution has to say of an approximate likelihood."""
        if not self.info.approximate:
            return []
        law, value, _ = self._look(self.data)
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
