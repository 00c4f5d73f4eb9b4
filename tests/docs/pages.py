"""Reads the manual's code blocks. docs/internals/development.md says how to write them."""

import re
import shlex
from dataclasses import dataclass

from tests.harness import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
GUIDES = [page for page in PAGES if page.parent.name in ("start", "guides")]
INTERRUPT = "^C"


@dataclass
class File:
    name: str
    text: str


@dataclass
class Command:
    line: str
    output: list[str]


def name(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


def blocks(page):
    """Each code block's language and text, with continued lines joined."""
    found = re.findall(
        r"^( *)```(\w*)[^\n]*\n(.*?)^\1```$", page.read_text(), re.DOTALL | re.MULTILINE
    )
    return [(language, re.sub(r" \\\n *", " ", text)) for _, language, text in found]


def steps(page):
    """The files that a reader writes and the commands that they type, in the page's order."""
    for language, text in blocks(page):
        if language == "console":
            for part in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                line, *output = part.splitlines()
                yield Command(line, output)
        elif file := re.match(r"# (\S+\.(?:py|yaml))\n", text):
            yield File(file[1], text)


def hetero_commands(page):
    """The arguments of every `hetero` command in a block, also of those that no test runs."""
    for language, text in blocks(page):
        prompt = r"\$ " if language == "console" or text.startswith("$ ") else r"(?:\w+\$ +)?"
        for line in re.findall(rf"^{prompt}hetero ([a-z].*?)(?: [>|&].*)?$", text, re.MULTILINE):
            yield shlex.split(line, comments=True)


def shape(line):
    """A line of output, without what differs between runs: numbers, values, and a table's layout."""
    line = re.sub(r"(?<==)[^\s:,]+", "#", line.replace("**", ""))
    line = re.sub(r"-?\d+(?:[.,]\d+)*(?:e[-+]\d+)?", "#", line)
    return " ".join(re.sub(r"-{3,}", "---", line).split())


def missing(shown, printed):
    """The lines that a page shows, and that the command didn't print."""
    printed = [shape(line) for line in printed.splitlines()]

    def is_printed(line):
        pattern = ".*".join(map(re.escape, shape(line).split("...")))
        return any(re.fullmatch(pattern, real) for real in printed)

    # Which trial is pruned or moved, and so the tally, depends on the order of their reports.
    by_chance = re.compile(r"trial \d+ +(?!failed)|\d+ trials: .*(pruned|interrupted)|Measured: ")
    lines = [line for line in shown if line.strip() not in ("", "...", INTERRUPT)]
    return [line for line in lines if not by_chance.match(line) and not is_printed(line)]
