"""Filtering one observation at a time."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import logsumexp

from seqppl.data import Sequences, as_sequences, covariate_table, with_future
from seqppl.data.covariates import changing_covariates
from seqppl.data.identity import find_labels
from seqppl.data.inserting import with_future_times
from seqppl.density.target import pick
from seqppl.distributions import UnsupportedQuery
from seqppl.results import questions, states
from seqppl.results.asking import Unseen, evenly, site_at
from seqppl.results.history import require_history
from seqppl.results.new_groups.intercepts import Weighted, group_levels
from seqppl.results.new_groups.proposals import effective_size
from seqppl.results.replay import Replay
from seqppl.runtime.compiling import for_all, over_draws, random_keys
from seqppl.runtime.placement import on_host

_CHUNK, _CHUNK_WITH_POINTS = 50, 512
# New groups' intercepts are inferred afresh when the effective share of points falls so low, on average or at worst.
_MEAN_SHARE, _MIN_SHARE = 0.6, 0.1


@over_draws
def _last_state(shared: Any, draw: Any) -> Any:
    program, y = shared
    return site_at(program, *draw)["fn"].laid_out(len(y)).last_state(y)


@over_draws
def _advance(shared: Any, draw: Any) -> Any:
    (program, y), (*unknowns, state) = shared, draw
    law = site_at(program, *unknowns)["fn"].laid_out(len(y))
    state, result = law.advance(state, y)
    score = result.log_likelihood
    if law.known is not None:
        # Given its label, which the likelihood counts and a score does not, a value owes nothing to the past.
        score = jnp.where(law.known[0] >= 0, law.one_step(y)[0], score)
    return state, questions.marginals(result), result.log_likelihood, score


class _Points(NamedTuple):
    """Weighted values of the new groups' intercepts, as many under each of some draws."""

    log_weights: np.ndarray  # [draw, point]
    unseen: Unseen
    labels: dict[str, pd.Series]  # by grouping, the new groups in the order of `unseen`


class OnlineFilter:
    """Follows one sequence as it grows. The parameters' posterior stays as it was fitted.

    Each `update` costs the same, however many came before, and gives the last row of `Fit.filter` on all
    the data so far. A new subject's random intercepts are learned along the way, for which the filter goes over
    the history again now and then, ever more rarely.

    Attributes:
        log_score: log p(latest observation | those before it).

    Example:
        >>> import seqppl
        >>> from seqppl import zoo
        >>> gnp = seqppl.datasets.load("gnp")
        >>> online = seqppl.fit(zoo.HMM(2), gnp, method="map", starts=2, progress=False).online()
        >>> round(float(online.update(-1.5).sum()), 6)
        1.0
    """

    def __init__(self, replay: Replay, history: Sequences, level: float) -> None:
        obs = replay.observe(history)
        replay.site.require_generative("An online filter")
        replay.require_possible(obs)
        if len(obs.data.lengths) > 1:
            raise ValueError("An online filter follows one sequence. Pass that sequence's data so far.")
        if not np.array_equal(obs.data.table, history.table, equal_nan=True):
            raise UnsupportedQuery("An online filter needs a model that observes its data as it is, with obs=y.")
        if replay.law.varying and not replay.model.covariates and history.clock is None:
            raise UnsupportedQuery("An online filter needs what varies over time to come from covariates=.")
        self._replay, self._level, self._shape = replay, level, obs.data.values.shape[1:]
        self._changing = {*replay.site.changing, *changing_covariates(history)}
        self._require_started(history)
        # The last few rows are enough to continue the labels. Only random intercepts may need them all.
        self._recent, self._past = _tail(history), [history] if replay.model.hierarchical else []
        self._rng = np.random.default_rng(0)
        self.log_score = np.nan
        self._start(history)

    def _require_started(self, history: Sequences) -> None:
        if np.isnan(self._replay.first_terms(self._replay.observe(history))).all():
            known = () if history.covariates is None else history.covariates.ffill().iloc[-1].dropna().items()
            future = {name: [value] for name, value in known} or None
            require_history(self._replay, *self._replay.ahead(1, history, future), "for an online filter")

    def _start(self, history: Sequences) -> Any:
        """Filter the whole history. With new groups in it, return the scores and the marginals at its last row."""
        replay, obs = self._replay, self._replay.observe(history)
        chosen, last = evenly(replay.answers(obs), replay.count), None
        self._points: _Points | None = None
        if groups := replay.new_groups(obs, all_informed=True):
            each = 2 * groups.stage_size
            scores, marginals, unseen = groups.at_end(questions.filtered, each)
            labels = {
                group: covariate_table(history, [group])[group][level < 0][~pd.Index(level[level < 0]).duplicated()]
                for group, level in group_levels(obs.program).items()
            }
            self._points = _Points(np.zeros((len(groups.chosen), each)), unseen, labels)
            chosen, last = groups.chosen.repeat(each), (scores, marginals)
        self._draws, self._count = pick(replay.draws, chosen), len(chosen)
        self._state = self._run(_last_state, (obs.program, obs.y), self._points.unseen if self._points else {})
        return last

    def _run(self, function: Any, shared: Any, *rest: Any) -> Any:
        chunk = min(_CHUNK_WITH_POINTS if self._points else _CHUNK, self._count)
        with on_host():
            return for_all(function, shared, (self._draws, random_keys(self._rng, self._count), *rest), chunk)

    def _unseen_at(self, step: Sequences, levels: dict[str, np.ndarray]) -> Unseen | None:
        """The intercepts of the step's new groups, or None if one of those has only now appeared."""
        places = {}
        for group in (group for group, level in levels.items() if level[0] < 0):
            known = self._points.labels[group] if self._points else ()
            places[group] = find_labels(covariate_table(step, [group])[group], known)
            if places[group][0] < 0:
                return None
        held = self._points.unseen if self._points else {}
        return {name: {g: own[g][:, places[g]] for g in own if g in places} for name, own in held.items()}

    def _encode(self, value: Any) -> np.ndarray:
        training = self._replay.data
        if isinstance(value, dict | pd.Series):
            value = [value[name] for name in training.columns]
        cells = np.ravel(np.array(value, dtype=object))
        if pd.isna(cells).all():
            return np.full((1, *training.values.shape[1:]), np.nan)
        if len(cells) != len(training.columns):
            raise ValueError(f"An observation has {len(training.columns)} values here, but {len(cells)} were given.")
        row = np.full(len(cells), np.nan)
        for k in np.flatnonzero(~pd.isna(cells)):
            row[k] = as_sequences(cells[[k]], symbols=training.alphabet(training.columns[k]) or False).values[0]
        return row.reshape(1, *training.values.shape[1:])

    def update(self, value: Any, **covariates: Any) -> pd.Series:
        """Take the next observation, which may be NaN, and return the law of the state given all so far.

        In continuous time, `time=` says when it was made. By default that is one median gap after the last.
        """
        replay = self._replay
        time = covariates.pop("time", None) if self._recent.clock else None
        future = {name: [value] for name, value in covariates.items()}
        if unknown := sorted(covariates.keys() - set(replay.model.covariates)):
            raise TypeError(f"The model has no covariate {unknown[0]!r}.")
        needed = list({*replay.model.needed_ahead, *covariates})
        extend: Any = with_future if time is None else with_future_times
        recent, is_new = extend(self._recent, 1 if time is None else [time], future or None, needed, self._changing)
        recent.values[is_new] = self._encode(value)
        step = replay.site.read(recent.select(is_new))
        scores, marginals = self._take(step)
        self._recent = _tail(recent)
        if self._past:
            self._past.append(step)
        self.log_score = np.nan if np.isnan(step.values).all() else float(logsumexp(scores) - np.log(len(scores)))
        return states.tabulate(replay, [marginals], self._count, step.index, self._level).iloc[0]

    def _take(self, step: Sequences) -> tuple[np.ndarray, Any]:
        """Move the state on. The result is the step's score under each draw, and equally likely marginals."""
        program = self._replay.site.program_on(step) if self._replay.law.varying else self._replay.program
        unseen = self._unseen_at(step, group_levels(program))
        shared = (program, step.values.reshape(1, *self._shape))
        state, marginals, increments, terms = self._run(_advance, shared, unseen or {}, self._state)
        impossible = np.isneginf(increments)
        if impossible.all() if self._points else impossible.any():
            raise ValueError(
                f"The observation at {step.label(0)} is impossible under the fitted model, and was not taken."
            )
        if unseen is not None and self._points is None:
            self._state = state
            return terms, marginals
        if unseen is not None and self._points is not None:
            draws, each = self._points.log_weights.shape
            log_weights = self._points.log_weights + increments.reshape(draws, each)
            shares = effective_size(log_weights) / each
            if shares.mean() > _MEAN_SHARE and shares.min() > _MIN_SHARE:
                self._state, self._points = state, self._points._replace(log_weights=log_weights)
                by_draw = jax.tree.map(lambda part: part.reshape(draws, 1, each, *part.shape[2:]), (terms, marginals))
                weighted = Weighted(log_weights[:, None], by_draw[0], by_draw[1], np.arange(draws))
                return weighted.log_scores(), weighted.equally_weighted(each)
        return self._start(_joined([*self._past, step]))


def _joined(parts: list[Sequences]) -> Sequences:
    """Successive parts of one sequence as a whole."""
    values, index = np.concatenate([part.values for part in parts]), parts[0].index
    tables = [part.covariates for part in parts if part.covariates is not None]
    return replace(
        parts[0],
        values=values,
        index=index.append([part.index for part in parts[1:]]).set_names(index.names),
        lengths=(len(values),),
        covariates=pd.concat(tables, ignore_index=True) if tables else None,
    )


def _tail(data: Sequences, rows: int = 32) -> Sequences:
    return data.select(np.arange(len(data.values)) >= len(data.values) - rows)
