"""What a fit can tell: summaries, states, forecasts, checks, comparisons, and files."""

from seqppl.results.comparison import compare
from seqppl.results.diagnostics import FitWarning
from seqppl.results.emissions import EmissionDensities
from seqppl.results.fit import Fit

__all__ = ["EmissionDensities", "Fit", "FitWarning", "compare"]
