"""Bits for each character of the last tenth of three Austen novels: each neural body, beside Markov chains.

    pip install ".[neural]" && SEQPPL_REFERENCE_DATA=folder python benchmarks/neural.py [SECONDS]

Each body has its default size, and trains on the first nine tenths for at most SECONDS, compilation included.
"""

import sys
import time

import numpy as np
import pandas as pd
from fresh import reference_file

import seqppl
from seqppl import zoo
from seqppl.kernels.neural import BODIES


def markov_bits(codes: np.ndarray, cut: int, order: int) -> float:
    """At the best of several symmetric Dirichlet priors."""
    size = codes.max() + 1
    windows = np.lib.stride_tricks.sliding_window_view(codes, order + 1) @ size ** np.arange(order, -1, -1)
    seen, later = windows[: cut - order], windows[cut - order :]
    moves, histories = (pd.Series(seen // n).value_counts().reindex(later // n, fill_value=0).values for n in (1, size))
    return min(-np.log2((moves + prior) / (histories + size * prior)).mean() for prior in (1, 0.3, 0.1, 0.03, 0.01))


def main(seconds: float = 170) -> None:
    text = pd.Series(list(reference_file("austen.txt").read_text("utf-8")))
    codes, alphabet = pd.factorize(text, sort=True)
    cut = int(0.9 * len(text))
    print("| Model | Weights | Seconds | Bits a character |\n|---|---|---|---|")
    for order in (1, 2, 3):
        print(f"| Markov chain of order {order} | | | {markov_bits(codes, cut, order):.3f} |", flush=True)
    for body in BODIES:
        began = time.perf_counter()
        fit = seqppl.fit(zoo.NeuralSequence(body, states=alphabet), text[:cut], seconds=seconds, progress=False)
        spent = time.perf_counter() - began
        bits = -fit.log_score(text[cut - 1000 :]).iloc[1000:].mean() / np.log(2)
        print(f"| `{body}` | {fit.diagnostics['weights']:,} | {spent:.0f} | {bits:.3f} |", flush=True)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
