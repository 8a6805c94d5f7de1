"""Files as people save them give the clean result or a message, and never another result."""

import csv
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from seqppl.data import as_sequences, limits, read_table, write_table

nan = np.nan
CLEAN = "year,flow\n2000,1120.5\n2001,\n2002,-3.25\n"
FLOW = [1120.5, nan, -3.25]


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / name)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", ",\n"),
        "River flow\n\n" + CLEAN + "\nSource: the archive\n",
        "River flow, Aswan\n" + CLEAN,
        "Exported,2024-01-31\nStation,Aswan,Egypt\n,\n" + CLEAN,
        "YEAR ; Flow\n2002 ; \u22123,25\n;\n2001 ; NA\n2000 ; 1.120,5\n",
        'year,flow\n2000,"1,120.5"\n2001,-\n2002,-3.25',
        ",year,flow\n0,2000,1120.5\n1,2001,\n7,2002,-3.25\n",
    ],
)
def test_untidy_files_give_the_clean_result(read, content):
    found = as_sequences(read(content))
    assert_array_equal(found.values, FLOW)
    assert found.index.tolist() == [2000, 2001, 2002]


@pytest.mark.parametrize(
    "content",
    [
        "flow\n1120,5\nNA\n-3,25\n\n",
        'flow\n1120.5\n""\n-3.25\n',
        'River\n""\nflow\n1120.5\nNA\n-3.25\n',
        "1120.5\nnan\n-3.25\n",
        ",0\n0,1120.5\n1,\n2,-3.25\n",
        ",flow\n2024-01-03,-3.25\n2024-01-02,\n2024-01-01,1120.5\n",
    ],
)
def test_files_of_one_column(read, content):
    assert_array_equal(as_sequences(read(content)).values, FLOW)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_that_spreadsheets_write(read, encoding, newline):
    frame = read("temp °C\tplace\n1.5\tSão Paulo\n2\t€É\n".replace("\n", newline).encode(encoding))
    assert frame.to_dict("list") == {"temp °C": [1.5, 2], "place": ["São Paulo", "€É"]}


def workbook_with_formulas(path, cells):
    """Column y holds two formulas, stored as the XML in `cells`, if given."""
    book = openpyxl.Workbook()
    for row in [("t", "y"), (1, 5), (2, "=B2+1"), (3, "=B2+2")]:
        book.active.append(row)
    book.save(path)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    for place, cell in zip(("B3", "B4"), cells, strict=False):
        before, rest = parts["xl/worksheets/sheet1.xml"].split(f'<c r="{place}">')
        parts["xl/worksheets/sheet1.xml"] = f'{before}<c r="{place}"{cell}</c>{rest.partition("</c>")[2]}'
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return path


def test_excel_formulas_need_their_stored_values(tmp_path):
    for cells in [[], ["><f>B2+1</f><v>0</v>"] * 2]:
        with pytest.raises(ValueError, match=r"cell B3 .* formula but not its value"):
            read_table(workbook_with_formulas(tmp_path / "a.xlsx", cells))
    stored = ["><f>B2+1</f><v>6</v>", ' t="str"><f>""</f><v></v>']
    assert_array_equal(read_table(workbook_with_formulas(tmp_path / "a.xlsx", stored)).y, [5, 6, nan])


def test_labels_are_read_as_written(read):
    frame = read("id,word\n007,None\n7,-\n7,caf\u00e9\n7,cafe\u0301\n")
    assert frame.to_dict("list") == {"id": ["007", "7", "7", "7"], "word": ["None", "-", "café", "café"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("year,flow\n", "no rows"),
        ("flow\n1\n\n3\n", "line 3 is blank"),
        ("Nile, Aswan\n\nflow\n1\n2\n\n3\n", "line 6 is blank"),
        ("a,b\n1,2\n,\n3,4\n", "line 3 is blank"),
        ("2000,1120\n2001,963\n", "line 1 .* header is missing"),
        ("sun\nrain\nsun\n", "header is missing"),
        ("0\n1.5\n2.5\n", "header is missing"),
        (CLEAN + "Total,1117.25\n", "line 5 .* summary"),
        (CLEAN + ",1117.25\n", "'year' is missing in row 3"),
        (CLEAN + "2003,1,5\n", "line 5 has '5' in a column without a name"),
        (CLEAN + '2003,"1\n', "quotes"),
        ("a,a\n1,2\n", "two columns are named 'a'"),
        ("t;y\n1;1.234\n2;2.345\n", "'1.234' on line 2.* ambiguous"),
        ('t,y\n1,"1,234"\n2,963\n', "'1,234' on line 2.* ambiguous"),
        ("t\ty\n1\t1.120\n2\t963\n", "'1.120' on line 2.* ambiguous"),
        ("t;y\n1;1,5\n2;2.5\n", "mixes decimal points and commas"),
        ("t;y\n1;1,5\n2;oops\n3;2,5\n", "text 'oops' .* t 2"),
        ("year,a,b\n2000,1,10\n2001,20\n2002,3,30\n", "line 3 has 2 of 3 cells"),
        ('Title\n\nyear;a;b\n2000;1;"x\ny"\n2001;2;\n2002;3', "line 6 has 2 of 3 cells"),
        (CLEAN.encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_doubtful_files_are_refused_with_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        as_sequences(read(content))


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.xls"])
def test_a_damaged_or_absent_file_is_named(read, tmp_path, name):
    with pytest.raises(ValueError, match=f"Cannot read .*{name}: No such file"):
        read_table(tmp_path / name)
    with pytest.raises(ValueError, match=f"Cannot read .*{name}"):
        read(CLEAN, name)


def test_the_size_limit_is_stated(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1_000_000)
    with pytest.raises(ValueError, match="limit of 1 MB"):
        read("1\n" * 1_000_000)


def test_excel_and_parquet(tmp_path):
    frame = pd.DataFrame({"date": pd.date_range("2024-01-31", periods=12, freq="ME"), "flow": FLOW * 4})
    frame.to_parquet(tmp_path / "a.parquet")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Notes": ["None"]}).to_excel(book, sheet_name="About")
        frame.to_excel(book, startrow=2, startcol=1)
    for name in ["a.parquet", "a.xlsx"]:
        found = as_sequences(read_table(tmp_path / name))
        assert_array_equal(found.values, FLOW * 4)
        assert found.index.tolist() == frame.date.tolist()
    with pd.ExcelWriter(tmp_path / "a.xlsx", mode="a") as book:
        frame.to_excel(book, sheet_name="More")
    with pytest.raises(ValueError, match="sheets 'Sheet1', 'More'"):
        read_table(tmp_path / "a.xlsx")


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    numbers=st.lists(st.floats(-1e300, 1e300) | st.just(nan), max_size=6),
    style=st.sampled_from([{}, {"sep": "\t"}, {"sep": ";", "decimal": ","}]),
)
def test_numbers_are_read_to_the_last_bit(tmp_path_factory, numbers, style):
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    pd.DataFrame({"y": [0.5, *numbers]}).to_csv(path, **style)
    assert_array_equal(read_table(path).y, [0.5, *numbers])


@pytest.mark.parametrize("label", ["=1+1", "+1", "-x", "@A1", " =1", "\t=1", "a;=1", "a\r=1"])
def test_written_labels_cannot_be_formulas(tmp_path, label):
    index = pd.MultiIndex.from_tuples([(label, -1)], names=[label, "t"])
    frame = pd.DataFrame({label: [label], "kind": pd.Categorical([label]), "y": [-2.5]}, index)
    write_table(frame.assign(mixed=np.array([-3], dtype=object)), tmp_path / "out.csv")
    with open(tmp_path / "out.csv", newline="") as file:
        header, row = csv.reader(file)
    assert [row[1], *row[4:]] == ["-1", "-2.5", "-3"]
    for cell in [header[0], header[2], row[0], row[2], row[3]]:
        assert cell.replace("'", "") == label
        assert not any(part.strip().startswith(tuple("=+-@")) for part in cell.replace(";", "\r").split("\r"))
    assert frame.iloc[0, 0] == label
