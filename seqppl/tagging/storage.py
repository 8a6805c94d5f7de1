"""Saved taggers. docs/files.md has the format."""

from typing import Any

from scipy import sparse

from seqppl.infer.estimate import Estimate
from seqppl.results.saving import container, encoding
from seqppl.runtime.placement import on_host
from seqppl.tagging.corpus import Corpus
from seqppl.tagging.result import TaggerFit
from seqppl.zoo import CRF, MEMM, HMMTagger
from seqppl.zoo.tagger import Tagger

KIND = "tagger"
_MODELS: dict[str, Any] = {family.__name__: family for family in (CRF, MEMM, HMMTagger)}
_SPARSE_PARTS = ("data", "indices", "indptr")


def contents(fit: TaggerFit) -> container.Contents:
    model, corpus = fit.model, fit.corpus
    portable = type(model) in _MODELS.values() and encoding.is_portable(model.settings())
    description = {
        "method": fit.method,
        "model": type(model).__name__,
        # None if only the user can supply the model again.
        "settings": model.settings() if portable else None,
        "tags": model.labels,
        "features": model.features,
        "reads_words": model.reads_words,
        "scales": model.scales,
        "columns": fit.columns,
        "matrix": {part: getattr(corpus.matrix, part) for part in _SPARSE_PARTS},
        "corpus": {name: getattr(corpus, name) for name in ("tags", "lengths", "index", "words")},
        "estimate": {name: value for name, value in vars(fit.estimate).items() if name != "draws"},
    }
    return description, fit.groups(log_likelihood=False)


def _model(saved: container.Saved, given: Any) -> Tagger:
    with container.unless_damaged(saved.path), on_host():
        name, settings = saved.description["model"], saved.description["settings"]
        model: Any = None if settings is None else _MODELS[name](**settings)
    if given is not None and (not isinstance(given, Tagger) or type(given).__name__ != name):
        raise ValueError(
            f"{saved.path} holds a fit of {name}, and the model passed is {given!r}. Pass the one that was fitted."
        )
    if model is not None:
        return model
    if given is None:
        raise container.model_needed(name)
    return type(given)(**given.settings())


def rebuild(saved: container.Saved, given: Any) -> TaggerFit:
    model, description = _model(saved, given), saved.description
    with container.unless_damaged(saved.path):
        model.labels, model.features = description["tags"], description["features"]
        model.reads_words, model.scales = description["reads_words"], description["scales"]
        shape = len(description["corpus"]["tags"]), len(model.features)
        matrix = sparse.csr_array(tuple(description["matrix"][part] for part in _SPARSE_PARTS), shape)
        matrix.check_format()
        corpus = Corpus(matrix, **description["corpus"], tag_count=len(model.labels))
        estimate = Estimate(saved.draws(model.dims), **description["estimate"])
        return TaggerFit(model, corpus, description["method"], estimate, description["columns"])
