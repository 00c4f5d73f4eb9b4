"""The built site. `make docs` checks its links."""

import json
import re
import subprocess
import sys

import pytest

from tests.harness import ROOT

pytestmark = pytest.mark.slow

# What a reader searches for, the section that answers it, and the gist of that answer.
ANSWERS = [
    ("warm-up", "guides/good-model.html#training-with-a-warm-up", "grace_period"),
    ("ablation", "guides/reviewers.html#run-an-ablation", "hetero vary --each"),
    ("significance", "guides/reviewers.html#test-for-significance", "--against"),
    ("LoRA", "guides/reviewers.html#tune-lora-and-its-baselines", "callback"),
    ("deploy", "guides/reviewers.html#deploy-the-model", "hetero best"),
    ("disk", "reference/winners.html#disk-space", "keep_checkpoints"),
    ("two sweeps", "reference/other-sweeps.html", "start both"),
]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--no-strict", "--site-dir", folder]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    return folder


def test_the_site_loads_nothing_from_outside(site):
    pages = list(site.rglob("*.html"))
    assert site / "reference/commands.html" in pages
    outside = r"<(?:script|link|img|iframe)[^>]* (?:src|href)=\"(?:https?:)?//[^>]*>"
    assert [tag for page in pages for tag in re.findall(outside, page.read_text())] == []


def test_a_search_finds_a_section_that_begins_with_the_answer(site):
    """The search ranks a match in a heading far above one in the text."""
    sections = json.loads((site / "search/search_index.json").read_text())["docs"]
    for query, location, answer in ANSWERS:
        found = {s["location"]: s["text"] for s in sections if query.lower() in s["title"].lower()}
        assert location in found, query
        assert len(found) <= 4, query
        assert answer in found[location].split("</p>")[0], query
