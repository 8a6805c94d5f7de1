"""Stories written with NumPyro's `scan`, turned into distributions with the latent path summed or integrated out."""

from seqppl.marginalize.source import NotExact
from seqppl.marginalize.structure import Structure
from seqppl.marginalize.transform import marginalize

__all__ = ["NotExact", "Structure", "marginalize"]
