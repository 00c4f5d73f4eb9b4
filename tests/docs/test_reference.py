"""The manual against the parser and the package, with no sweep."""

import argparse
import dataclasses
import re

import pytest

import hetero
from hetero.cli import build_parser, main
from tests.docs.pages import DOCS, PAGES, hetero_commands, missing, name
from tests.harness import ROOT

SYNOPSES = re.findall(r"^\| `hetero (.*?)`", (DOCS / "reference/commands.md").read_text(), re.M)


def commands(parser, words=()):
    """Each command's name, and its parser."""
    groups = [a for a in parser._actions if isinstance(a, argparse._SubParsersAction)]
    if not groups:
        yield " ".join(words), parser
    for group in groups:
        for word, child in group.choices.items():
            yield from commands(child, (*words, word))


COMMANDS = dict(commands(build_parser()))


def command_of(synopsis):
    return re.match(r"[a-z]+( [a-z]+)?", synopsis)[0]


def test_the_page_of_commands_has_those_of_the_parser():
    assert set(map(command_of, SYNOPSES)) == set(COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_page_of_commands_has_each_option_and_no_other(command):
    text = " ".join(synopsis for synopsis in SYNOPSES if command_of(synopsis) == command)
    shown = set(re.findall(r"(?<=[ \[])--?[a-z][a-z-]*", text))
    options = [set(a.option_strings) for a in COMMANDS[command]._actions if a.dest != "help"]
    assert [spellings for spellings in options if spellings and not spellings & shown] == []
    assert shown <= set().union(*options)


@pytest.mark.parametrize("page", [page for page in PAGES if any(hetero_commands(page))], ids=name)
def test_every_hetero_command_in_a_page_parses(page, monkeypatch):
    parser = build_parser()
    for _, command in commands(parser):
        command.set_defaults(run=lambda arguments: None)
    monkeypatch.setattr("hetero.cli.build_parser", lambda: parser)
    for words in hetero_commands(page):
        main(["1" if word in ("N", "TRIAL", "$port") else word for word in words])


def test_the_public_names_are_those_that_the_page_lists():
    text = (DOCS / "reference/interface.md").read_text()
    assert set(re.findall(r"`hetero\.(\w+)`", text)) == {*hetero.__all__, "integrations"}


def test_each_field_of_the_context_is_described():
    text = (DOCS / "reference/tasks.md").read_text()
    fields = [field.name for field in dataclasses.fields(hetero.Context)]
    assert [field for field in fields if field[0] != "_" and f"`{field}`" not in text] == []


def test_the_readmes_links_lead_somewhere():
    """MkDocs checks those of the other pages."""
    for link in re.findall(r"\]\((docs/.*?)\)", (ROOT / "README.md").read_text()):
        path, _, anchor = link.partition("#")
        assert (ROOT / path).exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", (ROOT / path).read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_output_is_compared_by_its_words_and_not_its_numbers():
    printed = "4 trials: 4 completed.\nBest: trial 3, loss=1e-3\nResults: /a/first/results.csv"
    assert missing(["Best: trial 2, loss=0.06", "...", "Results: .../results.csv"], printed) == []
    outdated = ["Winner: trial 3, loss=1e-3", "4 trials: 3 completed, 1 failed."]
    assert missing(outdated, printed) == outdated


def test_an_exact_line_is_compared_by_its_numbers_too():
    shown = ["4 trials: 4 completed.", "3 trials: 3 completed."]
    assert missing(shown, "4 trials: 4 completed.", exact=r"\d+ trials") == shown[1:]


def test_a_trials_line_is_compared_unless_nothing_of_its_kind_has_happened():
    printed = "trial 0  completed  loss=1  3 steps\ntrial 1  pruned  loss=2  1 step  lr=1"
    assert missing(["trial 4  pruned  loss=7  3 steps  lr=2", "trial 2  moves off"], printed) == []
    outdated = ["trial 0  completed  loss=1 in 3 steps", "trial 1  pruned at loss=2"]
    assert missing(outdated, printed) == outdated
