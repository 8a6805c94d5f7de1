"""Word vectors on three novels of Jane Austen, beside gensim at the same settings.

    pip install ".[benchmark]" && SEQPPL_REFERENCE_DATA=folder python benchmarks/word_vectors.py [REPEATS]

Every tenth paragraph is held out, and one function scores both sides on the same pairs from those. The clock runs
from lists of words to vectors, compilation included. gensim has a worker for each core.
"""

import os
import statistics
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from fresh import in_fresh_process, reference_file

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
DIMENSIONS, WINDOW, NEGATIVES, MIN_COUNT, SUBSAMPLE, EPOCHS, RATE = 100, 5, 5, 5, 1e-3, 5, 0.025


def ours(kind: str, train: Any, seed: int) -> Any:
    import seqppl

    began = time.perf_counter()
    model = seqppl.zoo.WordVectors(kind, DIMENSIONS, WINDOW, NEGATIVES, MIN_COUNT, SUBSAMPLE)
    fit = seqppl.fit(model, train, epochs=EPOCHS, learning_rate=RATE, seed=seed, progress=False)
    return time.perf_counter() - began, fit


def peer(kind: str, train: Any, seed: int) -> Any:
    from gensim.models import Word2Vec

    shape = {"vector_size": DIMENSIONS, "window": WINDOW, "negative": NEGATIVES, "sg": int(kind == "skipgram")}
    course = {"min_count": MIN_COUNT, "sample": SUBSAMPLE, "epochs": EPOCHS, "alpha": RATE, "seed": seed}
    began = time.perf_counter()
    model = Word2Vec(train, workers=CORES, **shape, **course)
    return time.perf_counter() - began, model


def peer_auc(model: Any, fit: Any, test: Any) -> float:
    """gensim's tables, scored as seqppl's are."""
    assert set(model.wv.index_to_key) == set(fit.words)
    rows = [model.wv.key_to_index[word] for word in fit.words]
    tables = {"vectors": model.wv.vectors[rows], "contexts": model.syn1neg[rows]}
    return type(fit)(fit.model, fit.counts, tables, {}, {}).auc(test)


def require_readable(fit: Any) -> None:
    from gensim.models import KeyedVectors

    with tempfile.TemporaryDirectory() as folder:
        fit.export(Path(folder) / "vectors.txt")
        read = KeyedVectors.load_word2vec_format(Path(folder) / "vectors.txt")
    assert read.index_to_key == list(fit.words)
    np.testing.assert_array_equal(read.vectors, fit.vectors)


def main(repeats: int = 3) -> None:
    from seqppl.words import split_text

    paragraphs = split_text(reference_file("austen.txt").read_text())
    train, test = [each for k, each in enumerate(paragraphs) if k % 10], paragraphs[::10]
    print(f"JAX {version('jax')}, gensim {version('gensim')}, {CORES} cores; medians over {repeats} seeds")
    for kind in ("skipgram", "cbow"):
        rows = []
        for seed in range(repeats):
            (seconds, fit), memory = in_fresh_process(ours, kind, train, seed)
            (peer_seconds, model), _ = in_fresh_process(peer, kind, train, seed)
            rows.append((fit.auc(test), peer_auc(model, fit, test), seconds, peer_seconds, memory))
        auc, theirs, seconds, peer_seconds, memory = map(statistics.median, zip(*rows, strict=True))
        print(
            f"{kind:9} AUC {auc:.4f} against {theirs:.4f}; {seconds:.2f} s against {peer_seconds:.2f} s, "
            f"or {seconds / peer_seconds:.2f} times; {memory:.0f} MB"
        )
    require_readable(fit)
    print("gensim reads the exported vectors exactly")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
