"""Corpora: sentences, tags, features and vocabularies."""
