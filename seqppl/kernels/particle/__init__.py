"""Particle filters and smoothers, for any model that can be simulated and scored.

A kernel takes a key, a `Model` whose functions act on a whole cloud of particles, and a `Series` in which
NaN is missing. The functions are traced, so call the kernels under `jax.jit`.
"""

from seqppl.kernels.particle.cloud import Cloud
from seqppl.kernels.particle.filtering import Settings, Step, run
from seqppl.kernels.particle.model import Model, Series, simulate
from seqppl.kernels.particle.noise import standard_normal
from seqppl.kernels.particle.resampling import RESAMPLERS
from seqppl.kernels.particle.smoothing import sample_paths

__all__ = [
    "RESAMPLERS",
    "Cloud",
    "Model",
    "Series",
    "Settings",
    "Step",
    "run",
    "sample_paths",
    "simulate",
    "standard_normal",
]
