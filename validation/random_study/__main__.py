"""The random study: python -m validation.random_study [--cases 300] [--first 0] [--seed 0]

It exits with status 1 if any fit was wrong without a warning.
"""

import argparse
import itertools
import sys
from collections import Counter

import numpy as np

from . import continuous, dynamics, forecasting, regimes, signals, stays
from .case import Case
from .checks import examine

# Successive cases share a design, and so their compiled programs.
CASES_OF_A_DESIGN = 5
SHARES = {regimes: 0.42, signals: 0.08, dynamics: 0.2, forecasting: 0.12, stays: 0.09, continuous: 0.09}


def draw_case(seed: int, number: int) -> Case:
    rng = np.random.default_rng([seed, 0, number // CASES_OF_A_DESIGN])
    kind = list(SHARES)[rng.choice(len(SHARES), p=list(SHARES.values()))]
    return kind.draw_case(kind.draw_design(rng), np.random.default_rng([seed, 1, number]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=300)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--step", type=int, default=1, help=f"{CASES_OF_A_DESIGN} gives each case a design of its own")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    outcomes: Counter[tuple[str, bool, bool]] = Counter()
    covered: dict[str, list[bool]] = {"parameters": [], "forecasts": []}
    for number in itertools.islice(itertools.count(options.first, options.step), options.cases):
        case = draw_case(options.seed, number)
        print(f"{number}: {case.model}, {', '.join([str(case.data.shape), *case.traits])}", flush=True)
        found = examine(case)
        for fit in found["fits"]:
            outcomes[fit["method"], bool(fit["faults"]), bool(fit["problems"])] += 1
            for line in [
                *(f"WRONG {fault}" for fault in fit["faults"]),
                *(f"warned: {p[:110]}" for p in fit["problems"]),
            ]:
                print(f"    {fit['method']} {line}", flush=True)
        for name, hits in covered.items():
            hits += found[name]

    print("\nmethod  right  right, warned  wrong, warned  wrong, silent")
    for method in ("nuts", "mle"):
        counts = [outcomes[method, wrong, warned] for wrong, warned in ((0, 0), (0, 1), (1, 1), (1, 0))]
        print(f"{method:6}  {counts[0]:5}  {counts[1]:13}  {counts[2]:13}  {counts[3]:13}")
    for name, hits in covered.items():
        if hits:
            print(f"95% intervals for {name} cover {np.mean(hits):.1%} of {len(hits)}")
    return int(any(count for (_, wrong, warned), count in outcomes.items() if wrong and not warned))


if __name__ == "__main__":
    sys.exit(main())
