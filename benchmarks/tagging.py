"""A CRF on the English Web Treebank, beside python-crfsuite.

    pip install ".[benchmark]" && SEQPPL_REFERENCE_DATA=folder python benchmarks/tagging.py [REPEATS]

Both sides get the same dicts of features and minimise the same objective. The clock runs from the dicts to the
weights, compilation included. crfsuite's is read at the first iteration that is as good as seqppl's last.
"""

import statistics
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fresh import in_fresh_process, reference_file

PENALTY = 0.1
# An objective this near the minimum is as good for any purpose.
NEAR = 0.5


def treebank(split: str) -> tuple[list[Any], list[Any]]:
    import pandas as pd

    from seqppl.tagging import word_features

    table = pd.read_csv(reference_file(f"ud_ewt_{split}.csv"), keep_default_na=False)
    sentences = table.groupby("sentence")[["word", "upos"]].agg(list)
    return [word_features(words) for words in sentences["word"]], sentences["upos"].tolist()


def ours(train: Any, test: Any) -> tuple[float, float, float]:
    import seqppl

    began = time.perf_counter()
    fit = seqppl.fit(seqppl.zoo.CRF(prior_sd=(2 * PENALTY) ** -0.5), train, method="map", progress=False)
    seconds = time.perf_counter() - began
    squares = sum((value**2).sum() for value in fit.params.values())
    return seconds, float(PENALTY * squares - fit.log_likelihood), fit.accuracy(test)


def peer(train: Any, test: Any) -> tuple[list[tuple[float, float]], float]:
    """The clock and the objective at each iteration, and the accuracy."""
    import pycrfsuite

    course = []

    class Trainer(pycrfsuite.Trainer):
        def on_iteration(self, log: str, info: dict[str, Any]) -> None:
            course.append((time.perf_counter() - began, info["loss"]))

        def on_start(self, *log: Any) -> None:
            pass

        on_featgen_progress = on_featgen_end = on_prepared = on_optimization_end = on_end = on_start

    settings = {"c1": 0, "c2": PENALTY, "delta": 1e-7, "feature.possible_states": 1, "feature.possible_transitions": 1}
    began, trainer = time.perf_counter(), Trainer("lbfgs", settings)
    for sentence, tags in zip(*train, strict=True):
        trainer.append(sentence, tags)
    with tempfile.TemporaryDirectory() as folder:
        trainer.train(str(Path(folder) / "model"))
        tagger = pycrfsuite.Tagger()
        tagger.open(str(Path(folder) / "model"))
        right = [a == b for each, tags in zip(*test, strict=True) for a, b in zip(tagger.tag(each), tags, strict=True)]
    return course, statistics.mean(right)


def main(repeats: int = 3) -> None:
    data, rows = (treebank("dev"), treebank("test")), []
    for _ in range(repeats):
        (seconds, objective, accuracy), memory = in_fresh_process(ours, *data)
        (course, peer_accuracy), _ = in_fresh_process(peer, *data)
        least = course[-1][1]
        assert abs(objective - least) < 0.05, (objective, least)
        reached = [next(at for at, loss in course if loss <= goal) for goal in (max(objective, least), least + NEAR)]
        rows.append((seconds, *reached, memory))
    seconds, same, near, memory = map(statistics.median, zip(*rows, strict=True))
    print(f"JAX {version('jax')}, python-crfsuite {version('python-crfsuite')}; medians of {repeats}")
    print(f"seqppl    objective {objective:.3f}  accuracy {accuracy:.4f}  {seconds:.2f} s  {memory:.0f} MB")
    print(f"crfsuite  objective {least:.3f}  accuracy {peer_accuracy:.4f}  {same:.2f} s, within {NEAR} at {near:.2f} s")
    print(f"seqppl takes {seconds / same:.2f} of crfsuite's time to the same objective")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
