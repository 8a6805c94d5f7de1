"""Nothing in a file can run code, and a damaged file is refused. The probes only ever call a counter of the test's."""

import builtins
import io
import json
import pickle
import shutil
import sys
import types
from contextlib import suppress

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import support
import xarray as xr
from saved.whole import assert_same_fit

import seqppl
from seqppl.results.saving import container, encoding, old_formats

SAVED = support.ROOT / "tests" / "saved"
TEXTS = [
    *("canary", "canary()", "builtins.canary", "canary_module:sing", "canary_module.sing", "__class__", "eval"),
    *("~ canary()", "~ I(canary())", "~ {canary()}", "~ I(('\\x60', canary(), '\\x60', x)[3])", "~ (1 | canary())"),
    *("<DateOffset: months=canary()>", "dateutil/canary", "O", "V8", "util", "base", "Distribution", "Model", ""),
]
ENTRIES = [
    *({"distribution": name, "arguments": {}} for name in ("canary", "util", "biject_to", "__class__")),
    *({"kind": "offset", "parts": [name, 1, False, {"dict": {}}]} for name in ("canary", "__loader__")),
    {"kind": "canary", "parts": []},
    {"constant": "canary"},
    {"array": ["canary()"], "dtype": "O", "shape": [1]},
    *(None, -1, 1.5, True, [], {}, {"dict": {}}),
]


@pytest.fixture(autouse=True)
def canary(monkeypatch):
    """Within reach by every name that the probes use."""
    calls, module = [], types.ModuleType("canary_module")
    module.sing = lambda *arguments, **options: calls.append(arguments)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setattr(builtins, "canary", module.sing, raising=False)
    for name in ("seqppl.zoo", "numpyro.distributions", "pandas.tseries.offsets"):
        monkeypatch.setattr(sys.modules[name], "canary", module.sing, raising=False)
    yield
    assert not calls


def places(tree):
    """Each container in the JSON, with each of its keys. A long list of numbers counts once."""
    for key in list(tree) if isinstance(tree, dict) else range(min(len(tree), 6)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


def mutated(text, rng):
    tree = json.loads(text)
    found = list(places(tree))
    named = [(node, key) for node, key in found if isinstance(node[key], str)]
    pool, probes = (named, TEXTS) if rng.random() < 0.6 else (found, TEXTS + ENTRIES)
    node, key = pool[rng.integers(len(pool))]
    node[key] = probes[rng.integers(len(probes))]
    return json.dumps(tree)


def groups_of(path):
    with xr.open_datatree(path, engine="h5netcdf", decode_times=False) as tree:
        return {name: node.to_dataset().load().drop_encoding() for name, node in tree.children.items()}


def forge(groups, text, path):
    """A file with this description, and the checksum that goes with it."""
    own = groups["seqppl"].copy()
    if "description" in own.attrs:
        own.attrs["description"] = text
    else:
        own = own.drop_vars("description").assign(description=("bytes", np.frombuffer(text.encode(), np.uint8)))
        own.attrs["checksum"] = container._checksum(groups | {"seqppl": own})
    xr.DataTree.from_dict(groups | {"seqppl": own}).to_netcdf(path, engine="h5netcdf")


def description_of(groups):
    return groups["seqppl"].attrs.get("description") or groups["seqppl"]["description"].values.tobytes().decode()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["format_1", "format_3", "format_2_tagger", "format_2_word_vectors"])
def test_a_forged_description_gives_a_fit_or_a_value_error(name, tmp_path):
    path, rng, refused = tmp_path / "fit.nc", np.random.default_rng(0), 0
    source = SAVED / f"{name}.nc"
    if "format_2" in name:
        seqppl.load(source).save(source := path)
    groups = groups_of(source)
    forge(groups, description_of(groups), path)
    seqppl.load(path)
    for _ in range(25):
        forge(groups, mutated(description_of(groups), rng), path)
        try:
            seqppl.load(path)
        except ValueError:
            refused += 1
    assert refused


@pytest.mark.filterwarnings("ignore")
def test_no_entry_of_a_description_reaches_other_code():
    groups, rng = groups_of(SAVED / "format_3.nc"), np.random.default_rng(1)
    for _ in range(400):
        with suppress(Exception):
            encoding.decode(json.loads(mutated(description_of(groups), rng)), {})
    for entry in ENTRIES[:9]:
        with pytest.raises((ValueError, KeyError)):
            encoding.decode(entry, {})


@pytest.mark.parametrize(
    ("field", "value"),
    [("zoo", "canary"), ("zoo", "base"), *(("settings", {"formulas": {"mean": text}}) for text in TEXTS[7:12])],
)
def test_a_class_or_a_formula_that_reaches_for_code_is_refused(field, value, tmp_path):
    groups = groups_of(SAVED / "format_1.nc")
    description = json.loads(description_of(groups))
    description["model"][field] = description["model"][field] | value if field == "settings" else value
    forge(groups, json.dumps(description), tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="damaged"):
        seqppl.load(tmp_path / "fit.nc")


@pytest.mark.filterwarnings("ignore")
def test_the_metadata_of_an_old_files_table_runs_nothing():
    groups, rng = groups_of(SAVED / "format_1.nc"), np.random.default_rng(2)
    description = json.loads(description_of(groups))
    table = pq.read_table(
        io.BytesIO(groups["seqppl"][f"array{description['arrays'].index(['other', 'table'])}"].values.tobytes())
    )
    call = pickle.GLOBAL + b"builtins\ncanary\n" + pickle.EMPTY_TUPLE + pickle.REDUCE + pickle.STOP
    extension = {"ARROW:extension:name": "arrow.py_extension_type", "ARROW:extension:metadata": call}
    tables = [pa.table([[1]], schema=pa.schema([pa.field("0", pa.int64(), metadata=extension)]))]
    tables += [
        table.replace_schema_metadata({"pandas": mutated(table.schema.metadata[b"pandas"], rng)}) for _ in TEXTS * 3
    ]
    for forged in tables:
        pq.write_table(forged, written := io.BytesIO())
        with suppress(Exception):
            old_formats._sequences(description["data"], None, np.frombuffer(written.getvalue(), np.uint8))


def test_a_file_cannot_point_into_another(tmp_path):
    shutil.copy(SAVED / "format_1.nc", path := tmp_path / "fit.nc")
    (tmp_path / "other").write_bytes(b"private!")
    with h5py.File(path, "r+") as file:
        file["seqppl"].create_dataset("extra", (8,), "u1", external=str(tmp_path / "other"))
    with pytest.raises(ValueError, match="refers to other files"):
        seqppl.load(path)


def test_a_wrong_byte_anywhere_is_refused(tmp_path):
    content, rng = (SAVED / "format_3.nc").read_bytes(), np.random.default_rng(3)
    for place in rng.integers(len(content) - 16, size=200):
        damaged = bytearray(content)
        damaged[place] ^= 1 << rng.integers(8)
        (tmp_path / "fit.nc").write_bytes(damaged)
        with pytest.raises(ValueError, match=r"damaged \(its checksum"):
            seqppl.load(tmp_path / "fit.nc")


@pytest.mark.parametrize("variable", ["posterior/sd", "sample_stats/lp", "log_likelihood/y", "seqppl/description"])
def test_another_program_may_add_to_a_file_but_not_change_its_numbers(variable, tmp_path):
    fit = seqppl.load(SAVED / "format_1.nc")
    fit.save(path := tmp_path / "fit.nc")
    xr.Dataset({"y": 1.0}).to_netcdf(path, mode="a", group="predictions", engine="h5netcdf")
    assert_same_fit(seqppl.load(path), fit)
    with h5py.File(path, "r+") as file:
        file[variable][-1] += 1
    with pytest.raises(ValueError, match="checksum does not match"):
        seqppl.load(path)
