"""Saved taggers. docs/tagging.md has the format."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from seqppl.data import Sequences
from seqppl.infer.estimate import Estimate
from seqppl.infer.placement import on_host
from seqppl.results import encoding, storage
from seqppl.tagging.corpus import Corpus
from seqppl.tagging.result import TaggerFit
from seqppl.zoo.crf import CRF
from seqppl.zoo.hmm_tagger import HMMTagger
from seqppl.zoo.memm import MEMM
from seqppl.zoo.tagger import Tagger

KIND = "tagger"
_MODELS: dict[str, Any] = {family.__name__: family for family in (CRF, MEMM, HMMTagger)}
_SPARSE_PARTS = ("data", "indices", "indptr")


def _portable_settings(model: Tagger) -> Any:
    """The constructor's arguments as plain data, or None if only the user can supply the model again."""
    settings = model.settings()
    tags = settings.pop("tags")
    try:
        return encoding.encode(settings) | {"tags": tags} if type(model) in _MODELS.values() else None
    except encoding.NotPortable:
        return None


def save(fit: TaggerFit, path: Path) -> None:
    model, corpus, estimate = fit.model, fit.corpus, fit.estimate
    lengths = tuple(corpus.lengths[corpus.lengths > 0].tolist())
    data, table = encoding.describe_data(Sequences(corpus.tags, corpus.index, lengths, ("tag",), None))
    description = {
        "method": fit.method,
        "model": type(model).__name__,
        "settings": _portable_settings(model),
        "tags": model.labels,
        "features": model.features,
        "reads_words": model.reads_words,
        "columns": fit.columns,
        "data": data,
        "words": corpus.words,
        "numbers": estimate.numbers,
        "problems": estimate.problems,
    }
    arrays = {"tags": corpus.tags, "lengths": corpus.lengths, "table": table}
    arrays |= {f"matrix.{part}": getattr(corpus.matrix, part) for part in _SPARSE_PARTS}
    arrays |= {f"scales.{name}": value for name, value in model.scales.items()}
    arrays |= {f"{key}.{name}": value for key, named in estimate.errors.items() for name, value in named.items()}
    arrays |= {name: value for name in ("trace", "log_weights") if (value := getattr(estimate, name)) is not None}
    storage.save_kind(path, KIND, description, arrays, fit.groups(log_likelihood=False))


def _model(path: Path, description: dict[str, Any], given: Any) -> Tagger:
    name, settings = description["model"], description["settings"]
    if given is not None and (not isinstance(given, Tagger) or type(given).__name__ != name):
        raise ValueError(
            f"{path} holds a fit of {name}, and the model passed is {given!r}. Pass the one that was fitted."
        )
    if settings is not None:
        with on_host():
            return _MODELS[name](**encoding.decode(settings), tags=settings["tags"])
    if given is None:
        raise ValueError(
            f"This file holds a fit of {name}, which has code or priors of your own. "
            "Pass that model too: seqppl.load(path, model)."
        )
    return type(given)(**given.settings())


def rebuild(path: Path, groups: dict[str, xr.Dataset], given: Any) -> TaggerFit:
    with storage.unless_damaged(path):
        description, arrays = storage.contents(groups)

    def part(prefix: str) -> dict[str, np.ndarray]:
        return {name.partition(".")[2]: value for name, value in arrays.items() if name.startswith(f"{prefix}.")}

    model = _model(path, description, given)
    model.labels, model.features = description["tags"], description["features"]
    model.reads_words, model.scales = description["reads_words"], part("scales")
    shape = len(arrays["tags"]), len(model.features)
    matrix = sparse.csr_array(tuple(part("matrix")[name] for name in _SPARSE_PARTS), shape)
    matrix.check_format()
    index = encoding.rebuild_data(description["data"], arrays["tags"], arrays["table"]).index
    corpus = Corpus(matrix, arrays["tags"], arrays["lengths"], index, description["words"], len(model.labels))
    estimate = Estimate(
        draws={name: groups["posterior"][name].values for name in model.dims},
        sample_stats={str(name): value.values for name, value in groups.get("sample_stats", {}).items()},
        errors={key: part(key) for key in ("sd", "lower", "upper") if part(key)},
        trace=arrays.get("trace"),
        log_weights=arrays.get("log_weights"),
        numbers=description["numbers"],
        problems=description["problems"],
    )
    return TaggerFit(model, corpus, description["method"], estimate, description["columns"])
