"""Message passing on plain JAX arrays.

Every kernel takes one sequence; `jax.vmap` batches it. Several sequences may also be laid end to end,
with `starts` marking the first step of each, which costs no padding.
"""
