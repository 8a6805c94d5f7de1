"""Fitting and using `zoo.WordVectors`."""

from seqppl.data.text.vocabulary import split_text
from seqppl.words.result import WordVectorFit

__all__ = ["WordVectorFit", "split_text"]
