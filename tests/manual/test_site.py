"""The manual builds, and needs no network to be read."""

import re
import subprocess
import sys

import pytest
import support

import seqppl

pytestmark = pytest.mark.manual


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", site]
    built = subprocess.run(command, cwd=support.ROOT, capture_output=True, text=True, check=False)
    assert built.returncode == 0, built.stderr
    return {path.stem: path.read_text("utf-8") for path in site.glob("*.html")}


def test_no_page_fetches_anything(pages):
    for name, page in pages.items():
        assert not re.findall(r'<(?:script|link|img)[^>]*(?:src|href)="(?:https?:)?//[^>]*', page), name


def test_every_equation_is_mathml(pages):
    assert "<math" in pages["models"]
    for name, page in pages.items():
        assert not re.findall(r'\$\$|class="arithmatex">(?!<math)', page), name


@pytest.mark.parametrize("module", ["zoo", "distributions", "testing", "plots", "reference"])
def test_the_api_page_has_every_public_name(pages, module):
    names = getattr(seqppl, module).__all__
    assert [name for name in names if f'id="seqppl.{module}.{name}"' not in pages["api"]] == []
