"""Stories written with NumPyro's `scan`, turned into distributions with the latent path summed or integrated out.

The modules follow a story in this order. `recording` traces the model once, into a `graph`. `reading` cuts out its
`step`. `algorithms` chooses how the path is removed, by the proofs in `dependence`. `parts` computes the arrays that
the step reads, and `law` is the base of the distributions that result. `handler` puts one in place of the scan.
`seqppl.marginalize` enters by `transform`, and `fit` by `survey` and `fitted`.

Some words recur. The *opening* is the sites before the loop that make the first carry; it *leads* if it also observes
a value, and so takes a row of the data. A *member* is one of the independent sequences of a plate. A site is *fed
back* if some law of the step reads its observed value. A *given* row is one that the story reads but does not score.
"""

from seqppl.marginalize.source import NotExact
from seqppl.marginalize.structure import Structure
from seqppl.marginalize.transform import marginalize

__all__ = ["NotExact", "Structure", "marginalize"]
