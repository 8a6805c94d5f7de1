"""A digest of what a user's model computes, by which a compiled program is known to suit it."""

import hashlib
from typing import Any

import jax
from numpyro.distributions import biject_to

from seqppl.infer.program import Program, is_latent, named_values


def fingerprint(program: Program, shapes: dict[str, Any]) -> str:
    """A digest of all that the model computes, the constants that it reads from outside itself included."""

    def densities(program: Program, values: dict[str, Any]) -> Any:
        trace = program.replay(values)
        sampled = [site for site in trace.values() if site["type"] == "sample"]
        ranges = [biject_to(site["fn"].support).inv(site["value"]) for site in sampled if is_latent(site)]
        terms = [(site["fn"].log_prob(site["value"]), site["scale"]) for site in sampled]
        return named_values(trace), ranges, terms

    text = jax.jit(densities).lower(program, shapes).as_text()
    return hashlib.sha256(f"{list(shapes)}{text}".encode()).hexdigest()
