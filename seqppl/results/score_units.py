"""Whether the scores of several fits are in the same units: a probability is never set against a density."""

from collections.abc import Mapping

import numpy as np

from seqppl.density.observed import ObservedData
from seqppl.distributions.units import Units, units_of
from seqppl.results.fit import Fit

# A density stands for an interval's probability, within 0.2%, where its logarithm falls by less than this from
# the middle to the ends. That holds for a normal wider than 0.6 of the interval. So many rows may fail it.
_MAX_BEND, _MAX_SHARE = 0.35, 0.01


def _mismatch(own: Units, other: Units, values: np.ndarray) -> str | None:
    """Where `own` gives a probability and `other` a density, and what to do."""
    if other.whole or (other.width == 1 and not other.other_atoms):
        return None
    if own.whole:
        return "Use models of the same kind of value. An HMM of real values gives probabilities with resolution=1."
    if own.atom_at_zero and not other.atom_at_zero and (values == 0).any():
        return "The zeros have a probability of their own in only one. Use zero_inflated_gamma in both."
    if own.other_atoms and own.width != other.width:
        return "Values that repeat exactly have a probability of their own in only one. Set them to NaN in both."
    return None


def _too_narrow(fit: Fit, obs: ObservedData, widths: np.ndarray) -> bool:
    """Whether the fit's density bends within intervals of these widths, as a second difference of its scores shows."""
    rows, columns = np.arange(len(obs.data.values)), np.flatnonzero(widths)
    # One column a row, and with signs that alternate, so that a model of changes sees the shift too.
    shift, turn = np.zeros(obs.data.table.shape), columns[rows % len(columns)]
    shift[rows, turn] = widths[turn] / 2 * (-1) ** rows
    values, shift = obs.data.values, shift.reshape(obs.data.values.shape)
    below, middle, above = (fit.replay.first_terms(obs.with_values(values + side * shift)) for side in (-1, 0, 1))
    with np.errstate(invalid="ignore"):
        bend = middle - (below + above) / 2
    return bool((np.isfinite(bend) & (bend > _MAX_BEND)).mean() > _MAX_SHARE)


def require_same_units(fits: Mapping[str, Fit], observed: Mapping[str, ObservedData]) -> None:
    data = next(iter(observed.values())).data
    units = {name: [units_of(fit.replay.law, k) for k in range(len(data.columns))] for name, fit in fits.items()}
    for name in fits:
        for rival in fits:
            for column, values, own, other in zip(data.columns, data.table.T, units[name], units[rival], strict=True):
                if fix := _mismatch(own, other, values):
                    raise ValueError(
                        f"Of {name} and {rival}, one gives probabilities and the other densities for {column!r}, "
                        f"which cannot be compared. {fix}"
                    )

    widths = {name: np.array([1.0 if one.whole else one.width for one in own]) for name, own in units.items()}
    widest = np.max(list(widths.values()), 0)
    for name, fit in fits.items():
        finer = widths[name] < widest
        if finer.any() and _too_narrow(fit, observed[name], widest * finer):
            raise ValueError(
                f"The data is rounded to steps of {widest[finer].max():g}, and another fit gives probabilities of "
                f"those intervals. {name} gives densities, and is too narrow for them to stand for such "
                "probabilities. Compare models that all allow for the rounding."
            )
