"""Whole jobs from process start to plot, beside release 0.2.0: python benchmarks/jobs.py [JOB ...]

Each job in workloads.py runs in a fresh process with no cache. The release is taken from git.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
RELEASE, LIMIT = "79de9fc", 240
# How many times faster than the release each job is meant to be.
TARGETS = {"gnp": 2.5, "hamilton": 2.5, "var": 4, "subjects": 4, "airline": 8, "letters": 12}
TARGETS |= dict.fromkeys(("channels", "factors", "weeks", "twenty_states", "long"), 10)
FURTHER = ("story", "command", "tracks", "gappy_sunspots", "gappy_regimes")


def measure(job: str, source: Path | str) -> dict[str, Any]:
    environment = os.environ | {"PYTHONPATH": str(source), "SEQPPL_CACHE": "", "MPLBACKEND": "agg"}
    environment["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    began = time.perf_counter()
    try:
        command = [sys.executable, str(HERE / "workloads.py"), job]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=LIMIT, check=True)
    except subprocess.TimeoutExpired:
        return {"whole": LIMIT, "stopped": True}
    except subprocess.CalledProcessError as error:
        print(f"{job} failed in {source}: {error.stderr.strip().splitlines()[-1]}", file=sys.stderr)
        return {}
    return json.loads(done.stdout.splitlines()[-1]) | {"whole": time.perf_counter() - began}


def row(job: str, ours: dict[str, Any], theirs: dict[str, Any]) -> str:
    def seconds(found: dict[str, Any]) -> str:
        return "fails" if not found else f"over {LIMIT}" if "stopped" in found else f"{found['whole']:.1f}"

    ratio = theirs["whole"] / ours["whole"] if ours and theirs else 0
    clean = ours.get("ess", 0) > 400 and not ours["problems"]
    met = clean and ratio >= TARGETS.get(job, 0)
    cells = (
        f"`{job}`",
        seconds(ours),
        ours.get("fit", ""),
        f"{ours.get('ess', 0):,}",
        seconds(theirs),
        f"{'over ' * ('stopped' in theirs)}{ratio:.1f}" if ratio else "",
        f"{TARGETS.get(job, '')}{'' if met else ', **missed**'}".removeprefix(", "),
    )
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join([*TARGETS, *FURTHER])}")
    parser.add_argument("--keep", type=Path, help="a JSON file for the release's times; a job in it is not run again")
    arguments = parser.parse_args()
    for job in set(arguments.jobs) - {*TARGETS, *FURTHER}:
        parser.error(f"there is no job {job!r}")
    kept = json.loads(arguments.keep.read_text()) if arguments.keep and arguments.keep.exists() else {}

    print(f"| Job | Seconds | Of which the fit | Least ESS | 0.2.0's seconds | Times faster | Target |\n{'|---' * 7}|")
    with tempfile.TemporaryDirectory() as release:
        archive = subprocess.run(
            ["git", "archive", RELEASE, "seqppl"], cwd=HERE.parent, capture_output=True, check=True
        )
        subprocess.run(["tar", "-x", "-C", release], input=archive.stdout, check=True)
        # An installed package has its bytecode.
        subprocess.run([sys.executable, "-m", "compileall", "-q", release, HERE.parent / "seqppl"], check=True)
        for job in arguments.jobs or [*TARGETS, *FURTHER]:
            if job not in kept:
                kept[job] = measure(job, release)
                if arguments.keep:
                    arguments.keep.write_text(json.dumps(kept))
            print(row(job, measure(job, HERE.parent), kept[job]), flush=True)


if __name__ == "__main__":
    main()
