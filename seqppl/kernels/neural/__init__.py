"""Causal networks. Importing this needs no extra: `layers`, which does, loads on first use."""

from seqppl.kernels.neural.body import BODIES, Body, require_extra
from seqppl.kernels.neural.passes import Network, Steps, map_outputs, simulate, steps_of

__all__ = ["BODIES", "Body", "Network", "Steps", "map_outputs", "require_extra", "simulate", "steps_of"]
