import errno
import math
import os
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.colors import to_rgb

from hetero.cli import main
from hetero.errors import UsageError
from hetero.views.plot import PlotOptions, make_chart, write_plot
from hetero.views.plot.figure import draw, fonts_for
from hetero.views.plot.style import paper_style, series_styles
from hetero.views.table import make_table
from tests.views import journals
from tests.views.journals import Journal, on

NAN = math.nan

# Not a ResourceWarning: the collector gives that in whichever test is running when it comes by.
draws_without_warning = pytest.mark.filterwarnings("error", "default::ResourceWarning")


def train(journal, params, *losses, test=None, status="completed", **created):
    trial = journal.create(params, **created)
    journal.start(trial)
    for loss in losses:
        journal.report(trial, {"loss": loss})
    if test is not None:
        journal.note("closed", trial=trial, metrics={"test": test})
    journal.end(trial, *losses[-1:], status=status)
    return trial


def plotted(*folders, **options):
    """Each series under its panel's and colour's labels, and the caption."""
    chart = make_chart(folders, PlotOptions(**options))
    series = {" ".join(at.panel + at.color): one for at, one in chart.series.items()}
    return series, " ".join(chart.sentences)


def drawn(*folders, **options):
    chart = make_chart(folders, PlotOptions(**options))
    fonts = fonts_for(chart)
    with paper_style(fonts):
        return draw(chart, PlotOptions(**options), fonts)


def near(*values):
    return pytest.approx(values, nan_ok=True)


@pytest.fixture
def paper(tmp_path):
    """In each search lr 0.01 wins on the loss, and 0.1 on the test. Three repeats follow."""
    pairs = [{"data": data, "model": m} for data in ("easy", "hard") for m in ("mlp", "cnn")]
    journal = Journal(tmp_path / "paper").launch(
        ["data", "model", "lr"],
        searches=[{"for": pair, "n_trials": 4} for pair in pairs],
        repeats=3,
        repeat_top=1,
        sampler="random",
        scheduler="asha",
    )
    for search, pair in enumerate(pairs):
        base = 10 * search

        def run(lr, *losses, base=base, pair=pair, search=search, **more):
            losses = [base + loss for loss in losses]
            return train(journal, {**pair, "lr": lr}, *losses, search=search, **more)

        run(0.1, 8, 4, test=99)
        run(1.0, 1, status="pruned")
        winner = run(0.01, 6, 2, test=50)
        run(0.001, 9, 7, test=70)
        for seed in (1, 2, 3):
            run(0.01, 4 + 2 * seed, 2 + seed, test=base + 59 + seed, repeat_of=winner, seed=seed)
    return journal.finish()


def seeds(folder, *runs):
    journal = Journal(folder).launch(repeats=len(runs))
    for seed, losses in enumerate(runs):
        status = "completed" if math.isfinite(losses[-1]) else "diverged"
        train(journal, {}, *losses, status=status, repeat_of=0, seed=seed)
    return journal.finish()


def test_a_curve_is_the_mean_and_deviation_of_the_winners_repeats(paper):
    series, caption = plotted(paper, y="loss", color=["model"], facet=["data"])
    assert list(series) == ["easy mlp", "easy cnn", "hard mlp", "hard cnn"]
    line = series["hard mlp"]
    assert (tuple(line.x), tuple(line.mean), tuple(line.std)) == ((1, 2), near(28, 24), near(2, 1))
    assert "standard deviation (band) of 3 runs" in caption
    assert "Each search had 4 trials (sampler random, scheduler asha)." in caption
    assert "fresh seeds 1 to 3" in caption


def test_searches_are_kept_apart_unless_the_options_pool_them(paper):
    assert list(plotted(paper)[0]) == ["easy mlp", "easy cnn", "hard mlp", "hard cnn"]
    series, caption = plotted(paper, color=["model"])
    assert series["mlp"].mean[-1] == pytest.approx(14)
    assert "also over the values of data" in caption


def test_a_curve_against_seconds_is_at_the_mean_time_of_each_step(tmp_path):
    journal = Journal(tmp_path).launch(repeats=2)
    for pace in (1, 3):
        journal.start(trial := journal.create(repeat_of=0))
        journal.report(trial, {"loss": 2}, seconds=pace)
        journal.report(trial, {"loss": 1}, seconds=pace)
        journal.end(trial, 1)
    series, caption = plotted(journal.finish(), x="seconds")
    assert tuple(series[""].x) == (2, 4) and "mean time" in caption


def test_a_mean_ends_with_its_shortest_run_and_the_others_go_on_alone(tmp_path):
    series, caption = plotted(seeds(tmp_path, [4, 3], [6, 5, 1, 0]))
    assert tuple(series[""].mean) == (5, 4)
    ((_, stray),) = series[""].strays
    assert tuple(stray) == near(NAN, 5, 1, 0)
    assert "thin lines show single runs" in caption


def test_a_value_that_is_not_finite_breaks_the_mean(tmp_path):
    series, caption = plotted(seeds(tmp_path, [4, math.inf, 1], [6, 5, 3]))
    assert tuple(series[""].mean) == near(5, NAN, 2)
    assert "not finite" in caption


def test_a_diverged_run_is_left_out_of_every_step_and_named(tmp_path):
    series, caption = plotted(seeds(tmp_path, [4, 3], [6, 5], [100, NAN]))
    assert tuple(series[""].mean) == (5, 4)
    assert "2 of 3" in caption and "1 diverged" in caption


def test_the_best_so_far_counts_pruned_trials_but_not_repeats(paper):
    series, caption = plotted(paper, x="trials")
    line = series["hard cnn"]
    assert (tuple(line.x), tuple(line.mean)) == ((1, 3, 4), (34, 32, 32))
    assert "4 pruned" in caption and "Repeats on fresh seeds are left out" in caption


def test_another_metric_is_that_of_the_incumbent_and_may_get_worse(paper):
    series, caption = plotted(paper, x="trial", y="test")
    assert tuple(series["easy mlp"].mean) == (99, 50, 50)
    assert "test of the trial with the lowest loss so far" in caption


def test_several_folders_give_a_band_in_which_an_ended_search_stays(tmp_path):
    folders = []
    for name, values in {"a": [1, 5, 3, 7], "b": [None, 3, 9]}.items():
        journal = Journal(tmp_path / name).launch(["lr"], directions=["maximize"])
        for lr, value in enumerate(values):
            ending = {"status": "completed" if value else "failed"}
            train(journal, {"lr": lr}, *[value] * bool(value), **ending)
        folders.append(journal.finish())
    series, caption = plotted(*folders, x="trials")
    assert (tuple(series[""].x), tuple(series[""].mean)) == ((2, 3, 4), (4, 7, 8))
    assert tuple(series[""].std) == near(2**0.5, 8**0.5, 2**0.5)
    assert "highest loss" in caption and "of 2 searches" in caption and "keeps its last" in caption
    assert len(plotted(*folders, x="trials", color=["sweep"])[0]) == 2


def test_data_sets_are_not_compared_even_within_one_search(tmp_path):
    journal = Journal(tmp_path).launch(["data", "lr"])
    for data, lr, loss in [("easy", 1, 2), ("easy", 2, 1), ("hard", 1, 20), ("hard", 2, 11)]:
        train(journal, {"data": data, "lr": lr}, loss)
    series, caption = plotted(journal.finish(), x="trials")
    assert tuple(series[""].mean) == (11, 6) and "also over the values of data" in caption
    with pytest.raises(UsageError, match="--facet data"):
        plotted(tmp_path, select="best")


def test_a_repeated_point_leads_by_its_mean_and_a_lucky_seed_does_not(tmp_path):
    journal = Journal(tmp_path).launch(["lr"], repeats=2)
    for lr, losses in enumerate([(4, 6), (0, NAN), (1, 11), (2, 4)]):
        for loss in losses:
            status = "diverged" if math.isnan(loss) else "completed"
            train(journal, {"lr": lr}, loss, status=status, repeat_of=2 * lr)
    series, caption = plotted(journal.finish(), x="trials")
    assert (tuple(series[""].x), tuple(series[""].mean)) == ((1, 4), (5, 3))
    assert "against points" in caption


def test_each_of_several_objectives_has_its_own_best(tmp_path):
    series, caption = plotted(journals.eventful(tmp_path), x="trials", y="speed")
    assert tuple(series[""].mean) == (1, 9, 9)
    assert "by loss" not in caption and "The GPUs were declared" in caption


@pytest.mark.parametrize("spelling", ["device_time", "Device-Time", "time"])
def test_device_time_counts_shares_workers_and_trials_that_still_run(tmp_path, spelling):
    journal = Journal(tmp_path).launch(["lr"])
    slow, quick, pruned = (journal.create({"lr": lr}) for lr in (1, 2, 3))
    journal.start(slow, "A", [on("ada", "0"), on("ada", "1")], gpu=1)
    journal.start(quick, "A", [on("ada", "2")], gpu=0.5)
    journal.report(quick, {"loss": 5}, seconds=4)
    journal.end(quick, 5)  # after 4 * (2 + 0.5)
    journal.start(pruned, "A", [on("ada", "2")], gpu=1)
    journal.report(pruned, {"loss": 0}, seconds=2)
    journal.end(pruned, 0, status="pruned")
    journal.report(slow, {"loss": 3}, seconds=4)
    journal.end(slow, 3)  # after 10 * 2 + 4 * 0.5 + 2
    chart = make_chart([journal.finish()], PlotOptions(x=spelling))
    (line,) = chart.series.values()
    assert (tuple(line.x), tuple(line.mean)) == ((10, 24), (5, 3))
    assert chart.x.title == "total device time (GPU-seconds)"


def test_marks_are_the_cells_of_the_table(paper):
    series, _ = plotted(paper, x="data", y="test", color=["model"])
    assert (tuple(series["cnn"].mean), tuple(series["cnn"].std)) == ((71, 91), (1, 1))
    assert "cnn,71.0,1.0,3," in make_table(paper, ["model"], ["data"], "test", "csv")


def test_a_sampled_key_is_a_scatter_that_shows_what_has_no_value(tmp_path):
    chart = make_chart([journals.search(tmp_path, 30, repeat_top=1)], PlotOptions(x="optimizer.lr"))
    (marks,) = chart.series.values()
    assert chart.style == "scatter" and chart.x.log
    assert (len(marks.x), np.isfinite(marks.std).sum(), len(marks.unrepeated)) == (30, 1, 29)
    caption = " ".join(chart.sentences)
    assert "also differ in model, dropout" in caption and "pruned" in caption


@pytest.mark.parametrize(
    ("values", "asked", "kind"),
    [
        ([1e-4, 1e-3, 1e-2], "", "log"),
        ([32, 64, 128, 256], "", "log"),
        ([1, 50, 100, 150], "", "linear"),
        ([0.2, 0.3, 0.5], "log interval(0.1,1)", "log"),
        ([0.001, 0.1, 0.9], "interval(0,1)", "linear"),
        ([0, 1e-4, 1e-2], "", "categories"),
        ([True, False], "", "categories"),
        ([None, 1, "a"], "", "categories"),
    ],
)
def test_the_axis_of_a_key_suits_its_values(tmp_path, values, asked, kind):
    journal = Journal(tmp_path, identity={"override k": asked}).launch(["k"])
    for value in values:
        train(journal, {"k": value}, 1)
    x = make_chart([journal.finish()], PlotOptions(x="k")).x
    assert ("categories" if x.categories else "log" if x.log else "linear") == kind


def test_runs_without_the_key_are_counted_in_the_caption(tmp_path):
    journal = Journal(tmp_path).launch(["time"])
    for params in ({"time": 1}, {"time": 2}, {}):
        train(journal, params, 1)
    assert "Not shown: 1 run without time." in plotted(journal.finish(), x="time")[1]


def test_a_value_has_one_colour_in_all_panels_even_where_another_is_absent(tmp_path):
    journal = Journal(tmp_path).launch(["data", "model"])
    for data, model in [("a", "mlp"), ("a", "cnn"), ("b", "cnn")]:
        train(journal, {"data": data, "model": model}, 2, 1)
    panels = drawn(journal.finish(), color=["model"], facet=["data"]).axes
    first, second = (
        [line.get_color() for line in p.lines if len(line.get_xdata())] for p in panels
    )
    assert second == first[1:] != first[:1]


def test_the_colours_differ_in_grey_and_no_two_looks_are_alike():
    chosen = list(series_styles([(name,) for name in "abcdefghjklmnopq"]).values())
    greys = sorted(np.dot(to_rgb(look.color), [0.299, 0.587, 0.114]) for look in chosen[:5])
    assert np.diff(greys).min() > 0.05
    assert len({(look.color, look.dashes) for look in chosen}) == len(chosen)


@draws_without_warning
def test_text_stays_text(tmp_path, capsys):
    names = ["_hidden", r"$\frac{$ \$", "é λ <&--", "\udcff\n", "\U0010fffd\U000e0100"]
    journal = Journal(tmp_path).launch(["k"])
    for name in names:
        train(journal, {"k": name}, 2, 1)
    options = PlotOptions(color=["k"], labels=["loss=$x^$", "step=Epoch"], size="14x6cm")
    write_plot([journal.finish()], tmp_path / "f.svg", options)
    ElementTree.parse(tmp_path / "f.svg")
    text = (tmp_path / "f.svg").read_text(encoding="utf-8")
    for shown in ("_hidden", r"$\frac{$ \$", "é λ", r"\udcff", "$x^$", "Epoch"):
        assert f"<!-- {shown}" in text
    assert ("U+E0100" in text) == ("code points" in capsys.readouterr().err)


@pytest.mark.parametrize(
    ("suffix", "start"), [("pdf", b"%PDF"), ("svg", b"<?xml"), ("PNG", b"\x89P")]
)
def test_a_record_gives_the_same_bytes_whatever_the_date_and_the_settings(
    tmp_path, monkeypatch, suffix, start
):
    folder, file = seeds(tmp_path, [4, 3], [6, 5, 1]), tmp_path / "new" / f"f.{suffix}"
    write_plot([folder], file, PlotOptions())
    first = file.read_bytes()
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1")
    with matplotlib.rc_context({"text.usetex": True, "savefig.bbox": "tight"}):
        write_plot([folder], file, PlotOptions())
    assert first == file.read_bytes() and first.startswith(start)
    assert suffix != "pdf" or (b"/FontFile2" in first and b"/Type3" not in first)


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    folder, file = seeds(tmp_path / "sweep", [2, 1]), tmp_path / "f.svg"
    file.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UsageError, match="No space left"):
        write_plot([folder], file, PlotOptions())
    assert file.read_text() == "old" and sorted(tmp_path.iterdir()) == [file, folder]


@draws_without_warning
def test_what_an_axis_cuts_off_is_said(tmp_path):
    folder, file = seeds(tmp_path, [1e308, 1, 0], [1e308, 9, 0]), tmp_path / "f.png"
    with pytest.raises(UsageError, match="--y-range"):
        write_plot([folder], file, PlotOptions())
    caption = write_plot([folder], file, PlotOptions(y_range=(1, 10), log_y=True))
    assert "cuts off 2 values" in caption and "run off the log axis" in caption


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--y test", "closing metric, with one value for each run, so it has no curve"),
        ("--y seconds", "The metrics with a curve are: loss."),
        ("--y los", "Did you mean 'loss'?"),
        ("--x trails", "step, seconds, trials, device_time, a swept key or a metric"),
        ("--x epoch", "--label step=epoch"),
        ("--color modl", "The swept keys are: data, model, lr."),
        ("--x lr --color model,lr", "'lr' is named twice"),
        ("--x trials --select mean", "Leave --select out"),
        ("--x model --log-x", "are names"),
        ("--label cn=CNN", "Did you mean 'cnn'?"),
        ("--size big", "WIDTHxHEIGHT"),
        ("--size 500x300", "from 1 to 30"),
        ("--size 1x1", "don't fit"),
        ("--y-range 2 1", "a greater HIGH"),
        ("--y-range -2 -1", "all outside"),
        ("-o f.jpg", ".pdf, .svg or .png"),
    ],
)
def test_a_bad_option_is_refused_with_the_choices(paper, tmp_path, capsys, words, message):
    with pytest.raises(SystemExit, match="2"):
        main(["plot", str(paper), "-o", str(tmp_path / "f.pdf"), *words.split()])
    assert message in capsys.readouterr().err and list(tmp_path.iterdir()) == [paper]


@pytest.mark.parametrize("x", ["step", "trials", "device_time", "lr"])
def test_a_sweep_without_a_completed_run_is_refused(tmp_path, x):
    journal = Journal(tmp_path).launch(["lr"])
    train(journal, {"lr": 1}, 3, status="pruned")
    journal.create({"lr": 2})
    with pytest.raises(UsageError, match="1 pruned, 1 waiting"):
        plotted(tmp_path, x=x)


def test_the_command_prints_the_caption_and_needs_neither_pyplot_nor_ray(paper, tmp_path):
    script = (
        "import sys; from hetero.cli import main; main(sys.argv[1:]); "
        "assert not {'matplotlib.pyplot', 'ray', 'torch'} & set(sys.modules)"
    )
    words = ["plot", paper, "--y", "loss", "--color", "model", "--facet", "data", "-o", "f.pdf"]
    done = subprocess.run(
        [sys.executable, "-c", script, *words], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("loss against step: mean") and (tmp_path / "f.pdf").exists()


def test_a_reported_metric_can_be_the_x_axis(tmp_path):
    """One model logs its updates in a report of their own, and has other ones for each seed."""
    journal = Journal(tmp_path).launch(["model"], repeats=2)
    for first, model in ((0, "a"), (2, "b")):
        for seed in (0, 1):
            trial = journal.create({"model": model}, seed, repeat_of=first)
            journal.start(trial)
            for epoch in (1, 2):
                if model == "a":
                    journal.report(trial, {"loss": 1 / epoch, "global_step": 10 * epoch})
                else:
                    journal.report(trial, {"global_step": (30 + 2 * seed) * epoch})
                    journal.report(trial, {"loss": 2 / epoch})
            journal.end(trial, 0.5)
    chart = make_chart([journal.finish()], PlotOptions(x="global_step", color=["model"]))
    lines = [(list(series.x), list(series.mean)) for series in chart.series.values()]
    assert lines == [([10, 20], [1, 0.5]), ([31, 62], [2, 1])]
    assert chart.x.title == "global_step"
    assert "Each step is drawn at the mean global_step that its runs had there." in chart.sentences
