"""Bayesian sequence models on NumPyro and JAX."""

from importlib import import_module
from importlib.metadata import version
from types import ModuleType

from seqppl.garbage import age_everything, collection_paused

with collection_paused():
    from seqppl import datasets, distributions, reference, zoo
    from seqppl.backtesting import Backtest, backtest
    from seqppl.distributions import UnsupportedQuery
    from seqppl.each import Fits, fit_each
    from seqppl.fitting import describe, fit
    from seqppl.intervention import Impact, impact
    from seqppl.lazy_imports import attach_submodules
    from seqppl.loading import load
    from seqppl.marginalize import marginalize  # It takes the name of its package, which is loaded by then.
    from seqppl.results import Fit, FitWarning, compare

    age_everything()

attach_submodules("numpyro")

__version__ = version("seqppl")
__all__ = [
    "Backtest",
    "Fit",
    "FitWarning",
    "Fits",
    "Impact",
    "UnsupportedQuery",
    "backtest",
    "compare",
    "datasets",
    "describe",
    "distributions",
    "fit",
    "fit_each",
    "impact",
    "load",
    "marginalize",
    "reference",
    "zoo",
]


def __getattr__(name: str) -> ModuleType:
    # These load on first use: matplotlib is slow to import, and most programs test nothing.
    if name in ("plots", "tagging", "testing", "words"):
        return import_module(f"seqppl.{name}")
    raise AttributeError(f"module 'seqppl' has no attribute {name!r}")
