import csv
import io
import math

import pytest

from hetero.errors import UsageError
from hetero.views.table import Style, make_table
from hetero.views.wording.notation import mean_and_spread
from tests.views import journals
from tests.views.journals import Journal
from tests.views.latex import compile_latex

AWKWARD = ["a_b & 50% #1 $x^2$ {c} ~ \\", "[1] <a|b>", "*", "--flag", "=1+1", 'é "λ" 中 `\n']


def read(folder, rows, columns=(), metric=None):
    """The Markdown table's cells, and its caption."""
    body, caption = make_table(folder, rows, columns, metric, "markdown").split("\n\n")
    head, _, *lines = [[c.strip() for c in line[2:-2].split(" | ")] for line in body.splitlines()]
    return [head, *lines], caption.strip()


def repeat(journal, params, *values, of=None):
    first = journal.trials if of is None else of
    for value in values:
        status = "failed" if value is None else "completed" if math.isfinite(value) else "diverged"
        journal.run(params, *[value] * (value is not None), status=status, repeat_of=first)


@pytest.fixture
def grid(tmp_path):
    journal = Journal(tmp_path).launch(["model", "lr"], repeats=3)
    repeat(journal, {"model": "mlp", "lr": 0.1}, 0.1, 0.2, 0.3)
    repeat(journal, {"model": "mlp", "lr": 0.02}, 0.4, 0.6, None)
    repeat(journal, {"model": "cnn", "lr": 0.1}, math.nan, math.nan, None)
    repeat(journal, {"model": "cnn", "lr": 0.02}, -1.0, -1.1, -1.2)
    return journal.finish()


@pytest.fixture
def awkward(tmp_path):
    journal = Journal(tmp_path).launch(["my_key", "k&2"], ["val_%"], repeats=2)
    for text in AWKWARD:
        repeat(journal, {"my_key": text, "k&2": text}, -1.0, -2.0)
    return journal.finish()


def test_cells_have_mean_and_sample_deviation_and_mark_missing_runs(grid):
    cells, caption = read(grid, ["model"], ["lr"])
    assert cells == [
        ["model", "lr=0.02", "lr=0.1"],
        ["mlp", "0.50 ± 0.14 (2/3)", "0.20 ± 0.10"],
        ["cnn", "-1.10 ± 0.10", "\N{EN DASH} (0/3)"],
    ]
    assert caption == (
        "loss: mean ± standard deviation of 3 runs. "
        "(k/n): only k of n runs count; left out are 2 failed, 2 diverged."
    )


def test_keys_may_all_be_rows_or_all_be_columns(grid):
    assert read(grid, ["lr", "model"])[0][2] == ["0.02", "cnn", "-1.10 ± 0.10"]
    head, row = read(grid, [], ["model", "lr"])[0]
    assert (head[1], row[1]) == ("model=mlp, lr=0.1", "0.20 ± 0.10")


def test_averaging_over_another_key_is_said(grid):
    cells, caption = read(grid, ["model"])
    assert cells[1] == ["mlp", "0.32 ± 0.19 (5/6)"]
    assert "also over the values of lr" in caption


def test_csv_has_numbers_and_says_what_is_missing(grid):
    mlp, cnn = csv.DictReader(io.StringIO(make_table(grid, ["model"], ["lr"], None, "csv")))
    assert float(mlp["lr=0.02 mean"]) == 0.5 and mlp["lr=0.02 runs"] == "2"
    assert float(mlp["lr=0.02 std"]) == pytest.approx(math.sqrt(0.02))
    assert (mlp["lr=0.02 note"], mlp["lr=0.1 note"]) == ("Missing 1 of 3: 1 failed.", "")
    assert float(cnn["lr=0.02 mean"]) == pytest.approx(-1.1) and cnn["lr=0.1 mean"] == ""


def test_a_pruned_run_never_counts(tmp_path):
    journal = Journal(tmp_path).launch(["model"])
    journal.run({"model": "mlp"}, 0.25)
    journal.run({"model": "mlp"}, 9.0, status="pruned")
    cells, caption = read(journal.finish(), ["model"])
    assert cells[1] == ["mlp", "0.2500 (1/2)"] and "1 pruned" in caption


def test_after_a_search_a_cell_has_only_the_fresh_seeds_of_its_best_point(tmp_path):
    journal = Journal(tmp_path).launch(["model", "lr"], repeats=2, repeat_top=2)
    points = [{"model": model, "lr": lr} for model in ("mlp", "cnn") for lr in (1, 2)]
    for point, value in zip(points, (0.01, 0.02, 0.9, 0.8), strict=True):
        journal.run(point, value)
    journal.run({"model": "rnn", "lr": 1}, 0.001, status="pruned")
    repeat(journal, points[0], 0.5, 0.7, of=0)
    repeat(journal, points[1], 0.2, 0.4, of=1)
    cells, caption = read(journal.finish(), ["model"])
    assert [row[1] for row in cells[1:]] == ["0.30 ± 0.14", "0.80†", "\N{EN DASH} (0/1)"]
    assert "best point by loss, over lr. 4 of 5 points ran to the end. " in caption
    assert "was not checked. † One run of the search" in caption


def test_an_unfinished_sweep_marks_the_runs_that_are_still_due(tmp_path):
    journal = Journal(tmp_path).launch(["model"], repeats=4)
    repeat(journal, {"model": "mlp"}, 1.0, 2.0)
    journal.start(journal.create({"model": "mlp"}, repeat_of=0))
    cells, caption = read(tmp_path, ["model"])
    assert cells[1][1] == "1.50 ± 0.71 (2/4)"
    assert caption.endswith("1 running, 1 not started. The sweep is unfinished.")


def test_cells_of_unlike_sizes_show_their_counts(tmp_path):
    journal = Journal(tmp_path).launch(["+model", "seed"])
    for model, seed, value in (("a", 0, 1.0), ("a", 1, 2.0), ("b", 0, 3.0)):
        journal.run({"+model": model, "seed": seed}, value)
    cells, _ = read(journal.finish(), ["model"])
    assert cells[1:] == [["a", "1.50 ± 0.71 (n=2)"], ["b", "3.00 (n=1)"]]


def test_under_score_best_other_metrics_come_from_the_best_step(tmp_path):
    journal = Journal(tmp_path).launch(["model"], score="best")
    journal.start(journal.create({"model": "mlp"}))
    journal.report(0, {"loss": 0.125, "accuracy": 0.875})
    journal.report(0, {"loss": 0.5, "accuracy": 0.5, "test": 0.75})
    journal.end(0, 0.125, best_step=1)
    found = {
        name: read(journal.finish(), ["model"], [], name) for name in (None, "accuracy", "test")
    }
    assert [cells[1][1] for cells, _ in found.values()] == ["0.1250", "0.8750", "0.7500"]
    assert ["step of its best loss" in caption for _, caption in found.values()] == [
        True,
        True,
        False,
    ]


def test_a_metric_that_is_absent_or_not_finite_is_a_missing_run(tmp_path):
    journal = Journal(tmp_path).launch(["model"], metrics=[])
    for metrics in ({"size": 12}, {"size": math.inf}, {"size": "big"}, {}):
        journal.run({"model": "mlp"}, metrics=metrics)
    cells, caption = read(journal.finish(), ["model"], [], "size")
    assert cells[1][1] == "12 (1/4)" and "3 without a finite value" in caption
    assert read(tmp_path, ["model"], [], "steps")[0][1][1] == "1 ± 0"
    with pytest.raises(UsageError, match="no objective, so give --metric, one of: size, seconds"):
        read(tmp_path, ["model"])


def test_values_that_look_alike_keep_their_own_rows(tmp_path):
    journal = Journal(tmp_path).launch(["lr", "x"])
    for lr, x in ((0.100001, None), (0.100002, [1, 2]), (0.100001, "null")):
        journal.run({"lr": lr, "x": x}, 1.0)
    journal.run({"lr": 0.100001}, 1.0)
    cells, caption = read(journal.finish(), ["lr"], ["x"])
    assert cells[0][1:] == ["x=null", r"x=\[1, 2\]", 'x="null"', "x=n/a"]
    assert [row[0] for row in cells[1:]] == ["0.100001", "0.100002"]
    assert "alone: no trial" in caption


def test_several_objectives_need_a_metric_and_declared_gpus_are_named(tmp_path):
    folder = journals.eventful(tmp_path)
    with pytest.raises(
        UsageError, match="several objectives, so give --metric, one of: loss, speed"
    ):
        read(folder, ["size"])
    assert read(folder, ["size"], [], "speed")[0][1] == ["8", "9"]
    for format in ("markdown", "csv", "latex"):
        assert "GPUs were declared" in make_table(folder, ["size"], [], "loss", format)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ((["modle"], [], None, "csv"), "--rows names 'modle'.*model, lr. Did you mean 'model'"),
        ((["model"], ["x"], None, "csv"), "--columns names 'x', which was not swept"),
        ((["lr"], ["lr"], None, "csv"), "'lr' is named twice"),
        (([], [], None, "csv"), "needs a key in --rows or --columns"),
        ((["lr"], [], "los", "csv"), "--metric is 'los'.*Did you mean 'loss'"),
        ((["lr"], [], None, "tex"), "markdown, csv, latex. Did you mean 'latex'"),
    ],
)
def test_bad_arguments_are_refused_with_the_choices(grid, arguments, message):
    with pytest.raises(UsageError, match=message):
        make_table(grid, *arguments)


@pytest.mark.parametrize(
    "mean, std, text",
    [
        (0.97234, 0.00412, "0.9723 ± 0.0041"),
        (1234.5, 210.0, "1234 ± 210"),
        (3.21e-9, 1.1e-10, "3.21e-9 ± 1.1e-10"),
        (0.3, 1e-17, "0.300000 ± 0.000000"),
        (0.0, 0.5, "0.00 ± 0.50"),
        (2.5e12, None, "2.5e12"),
    ],
)
def test_a_mean_has_the_digits_that_its_spread_warrants(mean, std, text):
    assert mean_and_spread(mean, std) == text


@pytest.mark.parametrize(
    "values, texts",
    [
        ((0.999973, 0.5), ["0.99997", "**0.5000**"]),
        ((3.00001e-9, 3.00002e-9), ["**3.00001e-9**", "3.00002e-9"]),
        ((12_000_001.0, 12_000_002.0), ["**12000001**", "12000002"]),
        ((0.1 + 0.2, 0.3), ["**0.3000**", "**0.3000**"]),
    ],
)
def test_cells_look_alike_and_share_the_bold_only_if_they_tie(tmp_path, values, texts):
    journal = Journal(tmp_path).launch(["x"])
    for x, value in enumerate(values):
        journal.run({"x": x}, value)
    lines = make_table(journal.finish(), ["x"], style=Style(bold=())).splitlines()
    assert [line.split("|")[2].strip() for line in lines[2:4]] == texts


def test_markdown_and_csv_escape_the_users_text(awkward):
    cells, _ = read(awkward, ["my_key"])
    assert [row[0] for row in cells[2:4]] == [r"\[1\] \<a\|b\>", r"\*"]
    rows = csv.reader(io.StringIO(make_table(awkward, ["my_key"], [], None, "csv")))
    assert [row[0] for row in rows][1:6] == [*AWKWARD[:3], "'--flag", "'=1+1"]


def test_latex_is_a_booktabs_table_with_its_text_escaped(awkward):
    text = make_table(awkward, ["my_key"], [], None, "latex")
    assert text.isascii() and "\\toprule\nmy\\_key & val\\_\\% \\\\\n\\midrule" in text
    assert r"{[}1] \textless{}a\textbar{}b\textgreater{} & $-$1.50 $\pm$ 0.71 \\" in text


def test_latex_compiles_whatever_the_text(awkward, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    search = journals.search(folder / "search", 12, repeat_top=1)
    every = Journal(folder / "every").launch(["text"])
    for first in range(0, 0x400, 64):
        every.run({"text": "".join(map(chr, range(first, first + 64)))}, 1.0)
    signs = Journal(folder / "signs").launch(["text"])
    signs.run({"text": "\N{GREEK SMALL LETTER RHO} ≥ \N{MINUS SIGN}0.4"}, 1.0)
    tables = [
        make_table(signs.finish(), ["text"], [], None, "latex"),
        make_table(awkward, ["my_key"], ["k&2"], None, "latex"),
        make_table(awkward, [], ["my_key", "k&2"], None, "latex"),
        make_table(search, ["model"], [], None, "latex"),
        make_table(every.finish(), ["text"], [], None, "latex"),
    ]
    compile_latex("\n".join(tables), folder)
