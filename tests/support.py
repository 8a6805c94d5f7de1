"""Access to the hard cases and to the published reference data."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parent.parent
REFERENCE_DATA = Path(os.environ.get("SEQPPL_REFERENCE_DATA", ROOT.parent / "shared" / "data"))


def case_names(prefix):
    return sorted(path.stem for path in (ROOT / "tests" / "cases").glob(f"{prefix}*.json"))


def run_length_decode(pairs):
    values, counts = zip(*pairs, strict=True)
    return np.repeat(values, counts)


def load_case(name):
    """A hard case, with its observations as a float array in which NaN is missing."""
    case = json.loads((ROOT / "tests" / "cases" / f"{name}.json").read_text())
    if "observations_rle" in case:
        case["observations"] = run_length_decode(case["observations_rle"])
    case["observations"] = np.array(case["observations"], dtype=float)
    return case


def _reference_file(name):
    if not REFERENCE_DATA.is_dir():
        give_up = pytest.fail if os.environ.get("SEQPPL_REQUIRE_REFERENCE_DATA") else pytest.skip
        give_up("reference data not found: set SEQPPL_REFERENCE_DATA to the folder that holds it")
    return REFERENCE_DATA / name


def reference_table(name, **options):
    return pd.read_csv(_reference_file(name), **options)


def published(case_id):
    files = (json.loads(_reference_file(name).read_text()) for name in ("expected.json", "expected_more.json"))
    return next(case for file in files for case in file["cases"] if case["id"] == case_id)


def check(name, **found):
    """Every published figure of the case must be among those found, and agree. Both are printed, for `-rP` to show."""
    case = published(name)
    for figure, expected in case["figures"].items():
        ours, tolerance = np.asarray(found[figure], float), case["tolerance"][figure]
        print(f"{name}, {figure}: published {expected}, ours {[float(f'{x:.7g}') for x in ours.ravel()]}")
        np.testing.assert_array_less(np.abs(ours - expected), np.nextafter(tolerance, np.inf), err_msg=figure)
