"""Which model predicts best: by leave-one-out cross-validation, or on data that none has seen."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from seqppl.arguments import require_choice
from seqppl.data import Sequences
from seqppl.data.identity import find_rows
from seqppl.data.labels import positions
from seqppl.distributions import UnsupportedQuery
from seqppl.results import forecasts, pointwise
from seqppl.results.asking import one_step
from seqppl.results.diagnostics import MAX_PARETO_K, FitWarning
from seqppl.results.fit import Fit
from seqppl.results.score_units import require_same_units


def _named(fits: Mapping[str, Fit] | Sequence[Fit]) -> dict[str, Fit]:
    if (
        isinstance(fits, Fit)
        or len(fits) < 2
        or not all(isinstance(fit, Fit) for fit in (fits.values() if isinstance(fits, Mapping) else fits))
    ):
        raise ValueError("compare takes a dict or a list of at least two fits.")
    if isinstance(fits, Mapping):
        return dict(fits)
    names = [repr(fit.model) for fit in fits]
    return {
        f"{name} #{k}" if names.count(name) > 1 else name: fit
        for k, (name, fit) in enumerate(zip(names, fits, strict=True))
    }


def _require_comparable(fits: dict[str, Fit]) -> None:
    reference = next(iter(fits.values()))
    for name, fit in fits.items():
        if fit.replay.law.provides("network"):
            raise UnsupportedQuery(
                f"{name} is a neural model, which neither LOO nor AIC can judge. Score the fits on data that they "
                "have not seen, with compare(fits, data=...), or use seqppl.backtest."
            )
    for name, fit in fits.items():
        fit.replay.require_exact()
        if (fit.replay.count == 1) != (reference.replay.count == 1) or fit.method == "prior":
            raise ValueError(
                f"Compare posteriors with posteriors, or point estimates with their like; {name} is by {fit.method}."
            )
    _require_same_data(fits)
    require_same_units(fits, {name: fit.replay.observe() for name, fit in fits.items()})


def _same_values(data: Sequences, other: Sequences) -> bool:
    first, second = (pd.DataFrame(one.to_pandas().to_numpy()).convert_dtypes() for one in (data, other))
    return data.lengths == other.lengths and first.equals(second)


def _require_same_data(fits: dict[str, Fit]) -> None:
    (first, reference), *_ = fits.items()
    for name, fit in fits.items():
        if not np.array_equal(fit.replay.law.known, reference.replay.law.known):
            raise ValueError(
                f"{first} and {name} were told of different known states, so their scores cannot be compared."
            )
        if not _same_values(fit.replay.observe().data, reference.replay.observe().data):
            raise ValueError(
                f"{first} and {name} were fitted to different data, so their scores cannot be "
                "compared. Fit both to the same values, on the same scale."
            )


def _by_aic(fits: dict[str, Fit], shared: np.ndarray) -> pd.DataFrame:
    rows = {name: (fit.log_score()[shared].sum(), fit.diagnostics["parameters"]) for name, fit in fits.items()}
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["log_likelihood", "parameters"])
    deviance, count = -2 * table["log_likelihood"], table["parameters"]
    table = table.assign(aic=deviance + 2 * count, bic=deviance + np.log(shared.sum()) * count, units=shared.sum())
    return table.sort_values("aic")


def _ranked(each: pd.DataFrame) -> pd.DataFrame:
    """From the log predictive density of each unit (a row) under each model (a column)."""
    gaps, root = each.rsub(each[each.sum().idxmax()], axis=0), np.sqrt(len(each))
    # A model that finds some value impossible has no standard error.
    with np.errstate(invalid="ignore"):
        se, difference_se = root * each.std(), root * gaps.std()
    table = pd.DataFrame({"elpd": each.sum(), "se": se, "difference": gaps.sum(), "difference_se": difference_se})
    return table.sort_values("elpd", ascending=False)


def _seen_in_training(new: Sequences, training: Sequences) -> np.ndarray:
    """The rows of `new` that repeat the training data: those with the same labels, or else in the same places."""
    candidates = []
    if new.index.nlevels == training.index.nlevels and training.index.is_unique:
        candidates.append(find_rows(new.index, training.index))
    if len(new.lengths) == len(training.lengths):
        place = positions(new.lengths)
        first = np.repeat(np.flatnonzero(training.starts), new.lengths)
        candidates.append(np.where(place < np.repeat(training.lengths, new.lengths), first + place, -1))
    if len(training.lengths) < len(new.lengths) and new.lengths[: len(training.lengths)] == training.lengths:
        rows = np.arange(len(new.values))
        candidates.append(np.where(rows < len(training.values), rows, -1))
    seen = np.zeros(len(new.values), bool)
    for source in candidates:
        known = (source >= 0)[:, None] & ~np.isnan(training.table[source]) & ~np.isnan(new.table)
        # Labels alone prove nothing, since every array counts from 0.
        if np.array_equal(new.table[known], training.table[source][known]):
            seen |= known.any(1)
    return seen


def _on_new_data(fits: dict[str, Fit], data: Any, by: str) -> pd.DataFrame:
    _require_same_data(fits)
    observed = {name: fit.replay.observe(data) for name, fit in fits.items()}
    require_same_units(fits, observed)
    scores = {name: forecasts.log_scores(fit.replay, observed[name]) for name, fit in fits.items()}
    # One fit's observed data serves for all, since they read the same data alike.
    name, fit = next(iter(fits.items()))
    obs = observed[name]
    unseen = ~_seen_in_training(obs.data, fit.replay.observe().data)
    each = pd.DataFrame(scores, obs.data.starts.cumsum())[unseen].dropna()
    if each.empty:
        raise ValueError("No point of data= is both new and scored by all of these models. Pass later observations.")
    points = len(each)
    if by == "sequence":
        each = each.groupby(level=0).sum()
        if len(each) < 2:
            raise ValueError("The new data is a single sequence. Use by='point'.")
    table = _ranked(each)
    return table.assign(log_score=table["elpd"] / points, units=len(each))


def compare(fits: Mapping[str, Fit] | Sequence[Fit], by: str = "point", *, data: Any = None) -> pd.DataFrame:
    """Rank fits to the same data by their expected log predictive density, best first.

    Args:
        fits: a dict of fits by name, or a list.
        by: "point" leaves out one time step, given all the others; "sequence" leaves out a whole sequence.
        data: later or other observations. If given, fits of any method are scored on those, one step ahead, and
            `log_score` is the mean for a step. Any training data in it serves as history, and is not scored.

    Only the points that every model scores count, so models that take different numbers of first values as
    given are compared fairly. `difference` is the shortfall against the best, with its standard error.
    Point estimates are ranked by AIC on those same points. A model of probabilities, such as one of counts, is not
    compared with a model of densities.

    Example:
        >>> import seqppl
        >>> from seqppl import zoo
        >>> gnp = seqppl.datasets.load("gnp")
        >>> models = {"regimes": zoo.HMM(2), "memory": zoo.AR(1)}
        >>> options = {"method": "map", "starts": 2, "progress": False}
        >>> table = seqppl.compare({name: seqppl.fit(model, gnp, **options) for name, model in models.items()})
        >>> list(table.columns)
        ['log_likelihood', 'parameters', 'aic', 'bic', 'units']
    """
    require_choice("by", by, ("point", "sequence"))
    named = _named(fits)
    if data is not None:
        return _on_new_data(named, data, by)
    _require_comparable(named)
    data = next(iter(named.values())).replay.observe().data
    if by == "sequence" and len(data.lengths) < 2:
        raise ValueError("The data is a single sequence. Use by='point', or seqppl.backtest.")
    points = next(iter(named.values())).replay.count == 1
    for fit in named.values():
        if by == "point" and not points:
            fit.replay.site.require_generative("LOO by point")
    question = pointwise.left_out if by == "point" and not points else one_step
    shared = np.logical_and.reduce(
        [~np.isnan(fit.replay.collect(question, fit.replay.observe(), draws=1)[0]) for fit in named.values()]
    )
    if not shared.any():
        raise ValueError("No point is scored by all of these models. Give more data, or lower their orders.")

    if points:
        return _by_aic(named, shared)

    held_out, rows = {}, {}
    for name, fit in named.items():
        efficiency = float(np.nan_to_num(fit.summary()["ess_bulk"].mean() / fit.replay.count, nan=1.0))
        held_out[name], pareto_k, in_sample = pointwise.held_out(
            fit.replay, question, shared, fit.posterior.sizes["chain"], efficiency, by_sequence=by == "sequence"
        )
        rows[name] = {
            "p_loo": in_sample.sum() - held_out[name].sum(),
            "units": len(pareto_k),
            "unreliable": int((~(pareto_k <= MAX_PARETO_K)).sum()),
        }

    table = _ranked(pd.DataFrame(held_out)).join(pd.DataFrame.from_dict(rows, orient="index"))
    if table["unreliable"].any():
        counts = ", ".join(f"{count} for {name}" for name, count in table["unreliable"].items() if count)
        warnings.warn(
            f"Some {by}s weigh too much on the fit for LOO to be reliable (Pareto k above {MAX_PARETO_K}): {counts}. "
            "Unless the differences are large, use seqppl.backtest.",
            FitWarning,
            stacklevel=2,
        )
    return table
