"""The built site. `make docs` checks its links."""

import re
import subprocess
import sys

import pytest

from tests.harness import ROOT


@pytest.mark.slow
def test_the_site_loads_nothing_from_outside(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--no-strict", "--site-dir", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    pages = list(tmp_path.rglob("*.html"))
    assert tmp_path / "reference/commands.html" in pages
    outside = r"<(?:script|link|img|iframe)[^>]* (?:src|href)=\"(?:https?:)?//[^>]*>"
    assert [tag for page in pages for tag in re.findall(outside, page.read_text())] == []
