"""The one place that calls ArviZ, whose versions 0 and 1 differ."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from seqppl.warning_filters import WARNING_FILTERS

# ArviZ fits a Pareto tail to no fewer draws.
_MIN_TAIL = 5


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
    draws = log_likelihood.reshape(-1, log_likelihood.shape[-1])
    tail = int(min(len(draws) / 5, 3 * np.sqrt(len(draws) / efficiency)))
    # A unit that is the same in every draw needs no smoothing. One whose tail is short or tied can have none.
    varies = ~np.isclose(draws.min(0), draws.max(0), rtol=0, atol=1e-9)
    smooth = varies & np.isfinite(draws).all(0) & ((draws == draws.min(0)).sum(0) < tail) & (tail >= _MIN_TAIL)
    elpd, pareto_k = np.log(len(draws)) - logsumexp(-draws, 0), np.where(varies, np.inf, 0)
    if smooth.any():
        terms = xr.Dataset({"y": (("chain", "draw", "unit"), log_likelihood[..., smooth])})
        with _quietly() as az:
            old = az.__version__.startswith("0.")
            # ArviZ 0 would take its scale from the user's settings, and a deviance has the other sign.
            options = {"pointwise": True, "reff": efficiency} | ({"scale": "log"} if old else {})
            result = az.loo(package({"posterior": terms, "log_likelihood": terms}), **options)
            elpd[smooth], pareto_k[smooth] = result.loo_i if old else result.elpd_i, result.pareto_k
    return elpd, pareto_k


def pareto_k(log_weights: np.ndarray) -> float:
    """The tail shape of importance weights, which are the reciprocals of a likelihood's terms in LOO."""
    usable = log_weights[np.isfinite(log_weights)]
    return float(leave_one_out(-usable[None, :, None])[1][0]) if len(usable) > 100 else np.inf
