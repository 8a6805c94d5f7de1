"""seqppl beside its peers, on one core and on all: python benchmarks/run.py [PART ...]

Each part checks that the answers agree before it times them. docs/performance.md says what must be installed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import warnings
from importlib import import_module
from pathlib import Path

PARTS = {
    "hmm": ("hidden_markov", "gradients"),
    "gaussian": ("linear_gaussian", "gradients"),
    "forecasting": ("forecasting", "gradients"),
    "queries": ("hidden_markov", "queries"),
    "nuts": ("posterior", "effective_draws"),
    "continuous": ("continuous_time", "gradients"),
    "continuous-nuts": ("continuous_time", "effective_draws"),
    "stays": ("semi_markov", "gradients"),
    "counts": ("counts_and_factors", "effective_draws"),
    "factors": ("counts_and_factors", "factor_gradients"),
    "stories": ("stories", "gradients"),
    "story-nile": ("stories", "nile"),
    "dynestyx": ("stories", "beside_dynestyx"),
    "start": ("start_up", "earthquakes"),
}


def measure_here(part: str, cores: list[int], path: Path) -> None:
    # Before JAX is imported, since it sizes its threads then.
    os.sched_setaffinity(0, cores)
    import jax

    from seqppl import FitWarning

    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore", FitWarning)
    module, function = PARTS[part]
    path.write_text(json.dumps(list(getattr(import_module(module), function)())))


def measure(part: str, cores: list[int]) -> list[list]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "results.json")
        command = [sys.executable, __file__, part, "--cores", *map(str, cores), "--into", str(path)]
        subprocess.run(command, check=True, stdout=sys.stderr)
        return json.loads(path.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--cores", nargs="+", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--into", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    for part in set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {part!r}; choose from {', '.join(PARTS)}")
    if arguments.into:
        measure_here(arguments.parts[0], arguments.cores, arguments.into)
        return

    cores = sorted(os.sched_getaffinity(0))
    print(f"| Work | Peer | seqppl on one core, ms | One core | {len(cores)} cores | Target |\n{'|---' * 6}|")
    for part in arguments.parts or PARTS:
        for one, every in zip(measure(part, cores[:1]), measure(part, cores), strict=True):
            work, peer, target, seconds, _ = one
            ratios = [theirs / ours for *_, ours, theirs in (one, every)]
            verdict = f"{target:g}" if min(ratios) >= target else f"{target:g}, **missed**"
            shown = " | ".join(f"{float(f'{figure:.3g}'):,g}" for figure in (1e3 * seconds, *ratios))
            print(f"| {work} | {peer} | {shown} | {verdict} |", flush=True)


if __name__ == "__main__":
    main()
