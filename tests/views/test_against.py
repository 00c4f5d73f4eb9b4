"""`hetero table --against`, and what `--bold` says of a close runner-up."""

import csv
import io

import numpy
import pytest
from scipy import stats

from hetero.errors import UsageError
from hetero.views.table import Style, make_table
from tests.harness import Project
from tests.views.journals import Journal
from tests.views.latex import compile_latex
from tests.views.null_tables import KINDS, has_a_mark

BASE = [0.50, 0.55, 0.52, 0.58, 0.49]
BETTER = [0.61, 0.64, 0.63, 0.66, 0.60]
CLOSE = [0.52, 0.53, 0.55, 0.57, 0.51]
PARTS = ("difference", "low", "high", "p")


def sweep(folder, first_seed=0, key="model", **methods):
    """None is a run that has failed."""
    repeats = len(next(iter(methods.values())))
    journal = Journal(folder).launch([key], ["acc"], repeats=repeats, directions=["maximize"])
    for name, values in methods.items():
        first = journal.trials if repeats > 1 else None
        for seed, value in enumerate(values, first_seed):
            ended = {"status": "failed"} if value is None else {"metrics": {"acc": value}}
            result = [] if value is None else [value]
            journal.run({key: name}, *result, seed=seed, repeat_of=first, **ended)
    return journal.finish()


def table(folders, against="model=base", format="markdown", rows=("model",), columns=(), **style):
    return make_table(folders, rows, columns, None, format, style=Style(against=against, **style))


def numbers(text, row):
    [found] = (one for one in csv.DictReader(io.StringIO(text)) if row in one.values())
    return [float(found[f"acc {part}"]) if found[f"acc {part}"] else None for part in PARTS]


def expected(result, values, reference):
    difference = numpy.mean(values) - numpy.mean(reference)
    return pytest.approx([difference, *result.confidence_interval(), result.pvalue])


def test_cells_that_share_their_seeds_get_the_paired_test(tmp_path):
    text = table(sweep(tmp_path, base=BASE, close=CLOSE), format="csv")
    assert numbers(text, "close") == expected(stats.ttest_rel(CLOSE, BASE), CLOSE, BASE)
    assert numbers(text, "base") == [None] * 4


def test_cells_with_other_seeds_get_welchs(tmp_path):
    folders = [sweep(tmp_path / "a", base=BASE), sweep(tmp_path / "b", 10, close=CLOSE)]
    welch = stats.ttest_ind(CLOSE, BASE, equal_var=False)
    assert numbers(table(folders, format="csv"), "close") == expected(welch, CLOSE, BASE)
    assert "Welch's two-sided t-test over the seeds" in table(folders)


def test_a_cell_that_lacks_a_seed_gets_welchs(tmp_path):
    folder = sweep(tmp_path, base=BASE, close=[*CLOSE[:4], None], better=BETTER)
    welch = stats.ttest_ind(CLOSE[:4], BASE, equal_var=False)
    assert numbers(table(folder, format="csv"), "close") == expected(welch, CLOSE[:4], BASE)
    assert "or of Welch's where two cells don't share those" in table(folder)


def test_the_apps_own_seeds_pair_the_runs_in_any_order(tmp_path):
    journal = Journal(tmp_path).launch(["model", "seed"], ["acc"])
    for seed in range(5):
        journal.run({"model": "base", "seed": seed}, BASE[seed], metrics={})
        journal.run({"model": "close", "seed": 4 - seed}, CLOSE[4 - seed], metrics={})
    text = table(journal.finish(), format="csv")
    assert numbers(text, "close") == expected(stats.ttest_rel(CLOSE, BASE), CLOSE, BASE)


def test_markdown_marks_what_holds_and_says_what_was_tested(tmp_path):
    text = table(sweep(tmp_path, base=BASE, close=CLOSE, better=BETTER), percent=[])
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()[:5]]
    assert [row[2] for row in (rows[0], *rows[2:])] == [
        "vs base",
        "",
        "+0.8 (-1.9 to 3.5), p = 0.46",
        "+10.0 (8.2 to 11.8), p < 0.001*",
    ]
    for words in ("paired t-test", "Holm's correction over 2 tests", "luck of the tuning", "split"):
        assert words in text


def test_holm_takes_the_mark_from_a_difference_that_holds_alone(tmp_path):
    slight = [0.52, 0.56, 0.55, 0.58, 0.51]
    assert 0.025 < stats.ttest_rel(slight, BASE).pvalue < 0.05
    assert "* |" in table(sweep(tmp_path / "alone", base=BASE, slight=slight))
    assert "* |" not in table(sweep(tmp_path / "two", base=BASE, slight=slight, close=CLOSE))
    both = table(sweep(tmp_path / "step", base=BASE, slight=slight, better=BETTER))
    assert both.count("* ") == 3  # with that of the caption


@pytest.mark.parametrize("axes", [{}, {"rows": (), "columns": ("model",)}])
def test_latex_compiles_with_the_marks(tmp_path, axes):
    folder = sweep(tmp_path / "sweep", base=BETTER, **{"a&b": BASE, "c": CLOSE})
    text = table(folder, format="latex", bold=[], **axes)
    assert r"$-$0.100, p \textless{} 0.001{*} \\ ($-$0.118 to $-$0.082)" in text
    assert text.count("vs base &") == (1 if axes else 2)
    assert "Overfull" not in compile_latex(text, tmp_path)


def test_a_difference_without_any_spread_is_no_certainty(tmp_path):
    folder = sweep(tmp_path, base=BASE, shifted=[value + 0.01 for value in BASE])
    assert numbers(table(folder, format="csv"), "shifted") == [
        pytest.approx(0.01),
        None,
        None,
        None,
    ]
    assert "the same for all seeds has no test" in table(folder) and "*" not in table(folder)


def test_one_run_a_cell_is_refused_with_the_command_that_adds_seeds(tmp_path):
    with pytest.raises(
        UsageError, match=f"hetero resume {tmp_path} --extend hydra.sweeper.repeats=5$"
    ):
        table(sweep(tmp_path, base=[1], other=[2]))


@pytest.mark.parametrize(
    ("given", "words"),
    [("model", "takes KEY=VALUE"), ("data=x", "rows or columns: model"), ("model=bass", "'base'")],
)
def test_a_reference_that_the_table_lacks_is_refused(tmp_path, given, words):
    with pytest.raises(UsageError, match=words):
        table(sweep(tmp_path, base=BASE, close=CLOSE), given)


def test_the_reference_may_be_spelled_as_in_an_override(tmp_path):
    journal = Journal(tmp_path).launch(["lr"], ["acc"], repeats=5)
    for first, (lr, values) in zip((0, 5), {0.001: BASE, 0.01: CLOSE}.items(), strict=True):
        for seed, value in enumerate(values):
            journal.run({"lr": lr}, value, seed=seed, repeat_of=first)
    assert "vs 0.001" in table(journal.finish(), "lr=1e-3", rows=["lr"])


def test_the_command_gives_the_same_numbers_from_its_second_process(tmp_path):
    folder = sweep(tmp_path / "sweep", base=BASE, close=CLOSE)
    done = Project(tmp_path).hetero("table", folder, "--rows", "model", "--against", "model=base")
    assert (done.expect(0).stdout, done.stderr) == (table(folder), "")


def test_bold_names_the_runners_up_that_it_cannot_tell_from_the_best(tmp_path):
    close = table(
        sweep(tmp_path / "close", base=BASE, close=CLOSE, poor=[0.1, 0.2] * 2 + [0]), None, bold=[]
    )
    assert close.endswith("these can't be told from the best: base.\n")
    assert "told" not in table(sweep(tmp_path / "clear", base=BASE, better=BETTER), None, bold=[])


@pytest.mark.parametrize("kind", KINDS)
def test_where_no_method_is_better_few_tables_get_a_mark(kind):
    """The benchmark `reviewers` measures the rate. This has too few tables to tell it closely."""
    rng = numpy.random.default_rng(0)
    marked = sum(has_a_mark(rng, **KINDS[kind]) for _ in range(300))
    assert stats.binomtest(marked, 300, 0.05, alternative="greater").pvalue > 0.01
    assert has_a_mark(rng, **KINDS[kind], gain=50)
