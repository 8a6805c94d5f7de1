"""The one place that calls ArviZ, whose versions 0 and 1 differ."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import xarray as xr

from seqppl.warning_filters import WARNING_FILTERS


@contextmanager
def _quietly() -> Iterator[Any]:
    """ArviZ, imported only when needed. What it would warn of, seqppl reports in its own words."""
    with WARNING_FILTERS, warnings.catch_warnings(), np.errstate(all="ignore"):
        # Not every warning, since another thread may be giving one.
        warnings.filterwarnings("ignore", module=rf"arviz|xarray|numpy|scipy|importlib|{__name__}")
        import arviz

        yield arviz


def package(groups: dict[str, xr.Dataset]) -> Any:
    """The groups as the installed ArviZ takes them."""
    tree = xr.DataTree.from_dict(groups)
    with _quietly() as az:
        return az.InferenceData.from_datatree(tree) if az.__version__.startswith("0.") else tree


def leave_one_out(log_likelihood: np.ndarray, efficiency: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """PSIS: each unit's held-out log density and Pareto k, from log_likelihood[chain, draw, unit]."""
    # ArviZ cannot fit a tail to a unit that is the same in every draw, and none is needed.
    varies = np.ptp(log_likelihood, axis=(0, 1)) > 1e-9
    elpd, pareto_k = log_likelihood[0, 0].copy(), np.zeros(len(varies))
    if varies.any():
        terms = xr.Dataset({"y": (("chain", "draw", "unit"), log_likelihood[..., varies])})
        with _quietly() as az:
            result = az.loo(package({"posterior": terms, "log_likelihood": terms}), pointwise=True, reff=efficiency)
            elpd[varies] = result.loo_i if az.__version__.startswith("0.") else result.elpd_i
            pareto_k[varies] = result.pareto_k
    return elpd, pareto_k


def pareto_k(log_weights: np.ndarray) -> float:
    """The tail shape of importance weights, which are the reciprocals of a likelihood's terms in LOO."""
    usable = log_weights[np.isfinite(log_weights)]
    return float(leave_one_out(-usable[None, :, None])[1][0]) if len(usable) > 100 else np.inf
