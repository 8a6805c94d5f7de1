"""Plots of a fit. Each takes the `Fit` and perhaps `ax`, and returns the axes that it drew on."""

from seqppl.plots.bands import fitted, states
from seqppl.plots.curves import stationary_curves, stays, transition_curves
from seqppl.plots.decomposition import components
from seqppl.plots.densities import emissions
from seqppl.plots.effects import impact
from seqppl.plots.fans import forecast
from seqppl.plots.graphical import graph
from seqppl.plots.matrix import transition
from seqppl.plots.page import overview
from seqppl.plots.progress import trace
from seqppl.plots.replicas import predictive_check
from seqppl.plots.residual_panels import residuals
from seqppl.plots.shading import regimes, state_probabilities
from seqppl.plots.shares import prevalence
from seqppl.plots.shocks import impulse_response, variance_decomposition
from seqppl.plots.tagging import confusion, tag_probabilities, tag_transitions
from seqppl.plots.words import word_map

__all__ = [
    "components",
    "confusion",
    "emissions",
    "fitted",
    "forecast",
    "graph",
    "impact",
    "impulse_response",
    "overview",
    "predictive_check",
    "prevalence",
    "regimes",
    "residuals",
    "state_probabilities",
    "states",
    "stationary_curves",
    "stays",
    "tag_probabilities",
    "tag_transitions",
    "trace",
    "transition",
    "transition_curves",
    "variance_decomposition",
    "word_map",
]
