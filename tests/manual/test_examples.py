"""Every ```python block of the manual and the README runs, in the order of its page. A ```py block is not run."""

import re

import pytest
import support

# One worker runs them all, so that the pages share compiled models.
pytestmark = pytest.mark.manual

BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [support.ROOT / "README.md", *sorted((support.ROOT / "docs").glob("*.md"))]


@pytest.mark.usefixtures("fresh_start")
@pytest.mark.filterwarnings("error::seqppl.FitWarning", "error::seqppl.reference.ParticleCollapseWarning")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.stem
)
def test_the_examples_of_a_page_run_without_a_warning(page):
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        # The blank lines make a traceback point into the page.
        exec(compile("\n" * text.count("\n", 0, block.start(1)) + block[1], page, "exec"), names)
