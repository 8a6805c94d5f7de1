"""Bayesian sequence models on NumPyro and JAX."""

from importlib import import_module
from importlib.metadata import version
from types import ModuleType

from seqppl import datasets, distributions, reference, zoo
from seqppl.backtesting import Backtest, backtest
from seqppl.fitting import fit
from seqppl.results import Fit, FitWarning, compare, load

__version__ = version("seqppl")
__all__ = [
    "Backtest",
    "Fit",
    "FitWarning",
    "backtest",
    "compare",
    "datasets",
    "distributions",
    "fit",
    "load",
    "reference",
    "zoo",
]


def __getattr__(name: str) -> ModuleType:
    # matplotlib is slow to import, so `seqppl.plots` loads on first use.
    if name == "plots":
        return import_module("seqppl.plots")
    raise AttributeError(f"module 'seqppl' has no attribute {name!r}")
