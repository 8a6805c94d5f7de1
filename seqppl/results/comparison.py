"""Which model predicts best, by leave-one-out cross-validation."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from seqppl.results import pointwise
from seqppl.results.diagnostics import MOST_PARETO_K, FitWarning
from seqppl.results.fit import Fit
from seqppl.results.replay import one_step
from seqppl.zoo.base import require_choice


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
    (first, reference), *_ = fits.items()
    expected = reference.replay.scene().data
    for name, fit in fits.items():
        fit.replay.require_exact()
        if (fit.replay.count == 1) != (reference.replay.count == 1) or fit.method == "prior":
            raise ValueError(
                f"Compare posteriors with posteriors, or point estimates with their like; {name} is by {fit.method}."
            )
        if not np.array_equal(getattr(fit.replay.law, "known", -1), getattr(reference.replay.law, "known", -1)):
            raise ValueError(
                f"{first} and {name} were told of different known states, so their scores cannot be compared."
            )
        data = fit.replay.scene().data
        same = data.lengths == expected.lengths and pd.DataFrame(data.to_pandas().to_numpy()).convert_dtypes().equals(
            pd.DataFrame(expected.to_pandas().to_numpy()).convert_dtypes()
        )
        if not same:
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


def compare(fits: Mapping[str, Fit] | Sequence[Fit], by: str = "point") -> pd.DataFrame:
    """Rank fits to the same data by their expected log predictive density, best first.

    Args:
        fits: a dict of fits by name, or a list.
        by: "point" leaves out one time step, given all the others; "sequence" leaves out a whole sequence.

    Only the points that every model scores count, so models that take different numbers of first values as
    given are compared fairly. `difference` is the shortfall against the best, with its standard error.
    Point estimates are ranked by AIC on those same points.
    """
    require_choice("by", by, ("point", "sequence"))
    named = _named(fits)
    _require_comparable(named)
    data = next(iter(named.values())).replay.scene().data
    if by == "sequence" and len(data.lengths) < 2:
        raise ValueError("The data is a single sequence. Use by='point', or seqppl.backtest.")
    points = next(iter(named.values())).replay.count == 1
    for fit in named.values():
        if by == "point" and not points:
            fit.replay.require_generative("LOO by point")
    question = pointwise.left_out if by == "point" and not points else one_step
    shared = np.logical_and.reduce(
        [~np.isnan(fit.replay.collect(question, fit.replay.scene(), draws=1)[0]) for fit in named.values()]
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
            "unreliable": int((~(pareto_k <= MOST_PARETO_K)).sum()),
        }

    each = pd.DataFrame(held_out)
    gaps = each.rsub(each[each.sum().idxmax()], axis=0)
    root = np.sqrt(len(each))
    table = pd.DataFrame(
        {
            "elpd": each.sum(),
            "se": root * each.std(),
            "difference": gaps.sum(),
            "difference_se": root * gaps.std(),
        }
    )
    table = table.join(pd.DataFrame.from_dict(rows, orient="index")).sort_values("elpd", ascending=False)
    if table["unreliable"].any():
        counts = ", ".join(f"{count} for {name}" for name, count in table["unreliable"].items() if count)
        warnings.warn(
            f"Some {by}s weigh too much on the fit for LOO to be reliable (Pareto k above {MOST_PARETO_K}): {counts}. "
            "Unless the differences are large, use seqppl.backtest.",
            FitWarning,
            stacklevel=2,
        )
    return table
