"""Fitting and using taggers: `zoo.CRF`, `zoo.MEMM` and `zoo.HMMTagger`."""

from seqppl.data.text.features import word_features
from seqppl.data.text.grammar import simulate_sentences
from seqppl.tagging.result import TaggerFit

__all__ = ["TaggerFit", "simulate_sentences", "word_features"]
