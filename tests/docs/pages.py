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
    # A difference has its sign, and whether it has a test, by chance.
    line = re.sub(r" \(\S+ to \S+\), p [<=] [\d.]+\*?|(?<=\| )\+(?=\d)", "", line)
    line = re.sub(r"-?\d+(?:[.,]\d+)*(?:e[-+]\d+)?", "#", line).replace("# step ", "# steps ")
    return " ".join(re.sub(r"-{3,}", "---", line).split())


def missing(shown, printed, exact="$^"):
    """The lines that a page shows, and that the command didn't print.

    A line that matches `exact` is compared with its numbers.
    """
    printed = printed.splitlines()

    def is_printed(line):
        form = str.strip if re.match(exact, line) else shape
        pattern = ".*".join(map(re.escape, form(line).split("...")))
        return any(re.fullmatch(pattern, form(real)) for real in printed)

    def is_missing(line):
        """Which trial is pruned, paused or moved, and why, depends on the order of reports."""
        if re.match(r"\d+ trials: .*(pruned|interrupted)", line):
            return not is_printed(f"{line.split()[0]} trials: ... completed...")
        if chance := re.match(r"trial \d+ +(pruned|paused|recalled|moves) ", line):
            has_happened = is_printed(f"trial 0 {chance[1]} ...")
            return has_happened and not is_printed(re.sub(": .*", ": ...", line))
        return not is_printed(line)

    return [x for x in shown if x.strip() not in ("", "...", INTERRUPT) and is_missing(x)]
