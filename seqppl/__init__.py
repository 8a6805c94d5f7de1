"""Bayesian sequence models on NumPyro and JAX."""

from importlib.metadata import version

from seqppl import distributions, reference, zoo
from seqppl.backtesting import Backtest, backtest
from seqppl.data import datasets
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
