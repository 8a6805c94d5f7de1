"""The course runs from top to bottom, with the checks that its cells assert, and is stored fit to read."""

import itertools
import re

import pytest
import support

pytestmark = pytest.mark.manual

NOTEBOOKS = sorted((support.ROOT / "notebooks").glob("*.ipynb"))


def read(path):
    import nbformat  # Of the docs extra, which the other suites do without.

    return nbformat.read(path, as_version=4)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


@pytest.mark.parametrize(
    "path", [pytest.param(path, id=path.stem, marks=pytest.mark.xdist_group(path.stem)) for path in NOTEBOOKS]
)
def test_a_notebook_runs_without_a_warning(path, tmp_path, monkeypatch):
    import nbclient

    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbclient.execute(read(path), cwd=str(tmp_path), timeout=900)
    errors = "".join(output.text for output in outputs(notebook) if output.get("name") == "stderr")
    assert not re.search("FitWarning|ParticleCollapseWarning", errors), errors


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_after_one_clean_run(path):
    notebook = read(path)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert any("image/png" in output.get("data", {}) for output in outputs(notebook))
    assert not [output for output in outputs(notebook) if "traceback" in output or output.get("name") == "stderr"]


def test_the_manual_lists_every_notebook():
    listed = re.findall(r"\.\./notebooks/(\w+\.ipynb)", (support.ROOT / "docs" / "course.md").read_text("utf-8"))
    assert listed == [path.name for path in NOTEBOOKS]


def test_each_notebook_of_the_course_leads_to_the_next():
    # Those after the first eight stand alone.
    for path, following in itertools.zip_longest(NOTEBOOKS, NOTEBOOKS[1:8]):
        prose = "".join(cell.source for cell in read(path).cells if cell.cell_type == "markdown")
        links = re.findall(r"\]\(([^)#]+)[^)]*\)", prose)
        assert all((path.parent / link).exists() for link in links), path.name
        assert following is None or following.name in links
