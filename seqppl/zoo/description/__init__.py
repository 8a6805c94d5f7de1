"""A model as a reader wants it: its equations, its priors as they were scaled, and its graph."""

from seqppl.zoo.description.layout import Description

__all__ = ["Description"]
