"""Tables of chosen points, of several sweeps and metrics, and their styles."""

import pytest
import yaml

import hetero
from hetero.cli import main
from hetero.record.code.usage import note_used, usage_file
from hetero.record.manifest import read_manifest, write_manifest
from hetero.record.state import read_state
from hetero.views.terminal.activity import Activity
from hetero.views.terminal.frame import Canvas, live_frame, plain
from hetero.views.terminal.summary import summary
from tests.views.journals import Journal
from tests.views.latex import compile_latex

AXES = ["--rows", "model", "--columns", "data"]


def run_tested(journal, params, loss, accuracy, **created):
    trial = journal.create(params, **created)
    journal.start(trial)
    journal.report(trial, {"loss": loss})
    journal.note("closed", trial=trial, metrics={"test_accuracy": accuracy, "test_loss": 2 * loss})
    journal.end(trial, loss)
    return trial


@pytest.fixture
def paper(tmp_path):
    """In each search lr=1 wins on the loss, and lr=2 would on the test accuracy."""
    accuracies = {
        ("wine", "mlp"): 0.9,
        ("wine", "cnn"): 0.8,
        ("iris", "mlp"): 0.5,
        ("iris", "cnn"): 0.6,
    }
    searches = [
        {"for": {"data": data, "model": model}, "n_trials": 4} for data, model in accuracies
    ]
    keys = {"sampler": "random", "repeats": 2, "repeat_top": 1, "searches": searches}
    journal = Journal(tmp_path / "paper").launch(["data", "model", "lr"], **keys)
    for index, (search, accuracy) in enumerate(zip(searches, accuracies.values(), strict=True)):
        point = {**search["for"], "lr": 1}
        best = run_tested(journal, point, index, 0.0, search=index)
        run_tested(journal, {**point, "lr": 2}, index + 0.5, 1.0, search=index)
        for seed, off in ((1, -0.01), (2, 0.01)):
            repeat = {"search": index, "repeat_of": best, "seed": seed}
            run_tested(journal, point, index + 1 + off, accuracy + off, **repeat)
    return journal.finish()


@pytest.fixture
def table(capsys):
    def show(*arguments):
        main(["table", *map(str, arguments)])
        body, _, caption = capsys.readouterr().out.partition("\n\n")
        head, _, *rows = (
            [c.strip() for c in line[2:-2].split(" | ")] for line in body.splitlines()
        )
        return [head, *rows], caption

    return show


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit, match="2"):
        main(["table", *map(str, arguments)])
    return capsys.readouterr().err


def test_a_cell_is_its_searchs_winner_and_the_caption_has_the_protocol(paper, table):
    cells, caption = table(paper, *AXES, "--metric", "test_accuracy", "--percent", "--bold")
    assert cells == [
        ["model", "data=wine", "data=iris"],
        ["mlp", "**90.0 ± 1.4**", "50.0 ± 1.4"],
        ["cnn", "80.0 ± 1.4", "**60.0 ± 1.4**"],
    ]
    assert caption == (
        "test_accuracy (%): mean ± standard deviation of 2 runs. Each search had 2 trials (sampler "
        "random). The runs have the fresh seeds 1, 2. Each cell shows its best point by loss, over "
        "lr. Bold: the highest mean in each column.\n"
    )


def test_methods_are_compared_on_one_data_set_also_where_those_are_rows(paper, table):
    cells, caption = table(paper, "--rows", "data", "--columns", "model", "--bold")
    assert [["*" in cell for cell in row[1:]] for row in cells[1:]] == [[True, False]] * 2
    assert "the lowest mean in each row" in caption


def test_searches_in_one_cell_are_averaged_unless_the_best_is_asked_for(paper, table):
    options = [paper, "--rows", "model", "--metric", "test_accuracy"]
    cells, caption = table(*options)
    assert cells[1] == ["mlp", "0.70 ± 0.23"] and "also over the values of data" in caption
    cells, caption = table(*options, "--select", "best")
    assert cells[1] == ["mlp", "0.900 ± 0.014"] and "over data, lr. So the easiest data" in caption
    assert table(*options, "--select", "mean")[0][1] == ["mlp", "0.60 ± 0.42"]


def test_several_metrics_have_their_own_digits_directions_and_labels(paper, table):
    labels = ["--label", "mlp=M|L=P", "data=wine=Wine", "test_loss=NLL", "model=Method"]
    metrics = ["--metric", "test_accuracy,test_loss", "--percent", "--bold"]
    cells, caption = table(paper, *AXES, *metrics, *labels)
    assert cells[0][:4] == [
        "Method",
        "Wine, test_accuracy (%)",
        "Wine, NLL",
        "data=iris, test_accuracy (%)",
    ]
    assert cells[1] == [
        r"M\|L=P",
        "**90.0 ± 1.4**",
        "**2.000 ± 0.028**",
        "50.0 ± 1.4",
        "**6.000 ± 0.028**",
    ]
    assert "the highest test_accuracy and the lowest NLL in each column" in caption


def test_a_styled_latex_table_compiles(paper, tmp_path, capsys):
    metrics = ["--metric", "test_accuracy", "test_loss", "--percent", "--bold"]
    main(["table", str(paper), *AXES, *metrics, "--label", "mlp=M&L_P", "--format", "latex"])
    text = capsys.readouterr().out
    assert r" & \multicolumn{2}{c}{wine} & \multicolumn{2}{c}{iris} \\" in text
    assert r"\cmidrule(lr){2-3}\cmidrule(lr){4-5}" in text
    assert r"M\&L\_P & \textbf{90.0 $\pm$ 1.4} &" in text
    compile_latex(text, tmp_path)


def test_the_folder_may_follow_the_metric(paper, table):
    assert table("--metric", "test_loss", paper, *AXES) == table(paper, *AXES, "--metric=test_loss")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--label", "mpl=MLP"], "Did you mean 'mlp'"),
        (["--percent", "accuracy"], "--percent names 'accuracy', but the table shows: loss"),
        (["--metric", "loss,steps,seconds", "--bold", "max", "min"], "or one for each"),
    ],
)
def test_a_style_that_names_nothing_in_the_table_is_refused(paper, capsys, options, words):
    assert words in refusal(capsys, paper, *AXES, *options)


def test_bold_never_guesses_a_direction(tmp_path, table, capsys):
    journal = Journal(tmp_path).launch(["x"])
    for x in (1, 2):
        journal.run({"x": x}, 1.0, metrics={"loss": 1.0, "gap": x})
    options = [journal.finish(), "--rows", "x", "--metric", "gap", "--bold"]
    assert "can't tell whether a high or a low gap" in refusal(capsys, *options)
    assert table(*options, "max")[0][1:] == [["1", "1"], ["2", "**2**"]]


def test_choosing_the_best_of_the_apps_own_seeds_is_said(tmp_path, table):
    journal = Journal(tmp_path).launch(["model", "seed"])
    for seed in (1, 2):
        journal.run({"model": "mlp", "seed": seed}, seed)
    assert "luckiest seed" in table(journal.finish(), "--rows", "model", "--select", "best")[1]


def sweep_of_a_loop(folder, model, losses, code="train"):
    """One of several sweeps that each kept the model fixed."""
    journal = Journal(folder, code=[{"/lab": "code/0"}]).launch(["lr"])
    (folder / "code/0").mkdir(parents=True)
    (folder / "code/0/train.py").write_text(code)
    for lr, loss in enumerate(losses):
        saved = folder / str(run_tested(journal, {"lr": lr}, loss, 1 / loss)) / ".hydra"
        saved.mkdir(parents=True)
        (saved / "config.yaml").write_text("trainer: {epochs: 3}")
        choices = {"hydra": {"runtime": {"choices": {"model": model}}}}
        (saved / "hydra.yaml").write_text(yaml.safe_dump(choices))
    return journal.finish()


def test_sweeps_are_told_apart_by_a_key_that_each_kept_fixed(tmp_path, table, capsys):
    folders = [
        sweep_of_a_loop(tmp_path / "1", "mlp", [2, 4]),
        sweep_of_a_loop(tmp_path / "2", "cnn", [8, 5]),
    ]
    options = ["--metric", "test_accuracy", "--select", "best"]
    cells, caption = table(*folders, "--rows", "model", "--columns", "trainer.epochs", *options)
    assert cells == [["model", "trainer.epochs=3"], ["mlp", "0.5000"], ["cnn", "0.2000"]]
    assert "code" not in caption
    cells, caption = table(*folders, "--rows", "lr", *options)
    assert cells[1:] == [["0", "0.5000"], ["1", "0.2500"]] and "over sweep" in caption
    assert "also over the values of sweep" in table(*folders, "--rows", "lr")[1]
    assert "given twice" in refusal(capsys, folders[0], folders[0] / ".", "--rows", "lr")
    loaded = hetero.load(*folders)
    assert loaded.scores["sweep"].tolist() == [str(folder) for folder in folders for _ in "12"]
    assert loaded.searches["test_accuracy"].tolist() == [0.5, 0.2] and loaded.best is None


def test_a_table_of_sweeps_with_unlike_code_says_so(tmp_path, table):
    old, new = (sweep_of_a_loop(tmp_path / code, code, [1], code) for code in ("old", "new"))
    caption = table(old, new, "--rows", "sweep")[1]
    assert "2 versions of the code, which differ in train.py" in caption
    write_manifest(old, {**read_manifest(old), "code": [{"/lab": "gone"}]})
    assert "a copy of it is missing" in table(old, new, "--rows", "sweep")[1]


@pytest.mark.parametrize(
    ("source", "used", "named"),
    [
        ("", ["train.py"], None),
        ("", ["train.py", "plots.py"], "plots.py"),
        ("open('extra.yaml')", ["train.py"], "extra.yaml"),
        ("import subprocess", ["train.py"], "extra.yaml, plots.py"),
    ],
)
def test_a_caption_names_only_the_files_that_its_runs_used(tmp_path, table, source, used, named):
    folders = [sweep_of_a_loop(tmp_path / name, "mlp", [1], source) for name in ("old", "new")]
    for folder in folders:
        for name in ("plots.py", "extra.yaml"):
            (folder / "code/0" / name).write_text(f"# {folder.name}")
        note_used(usage_file(folder / "0", 0), used)
    caption = table(*folders, "--rows", "sweep")[1]
    assert caption.endswith(f"which differ in {named}.\n") if named else "code" not in caption


def test_the_summary_and_the_progress_view_show_each_search(paper):
    state = read_state(paper)
    lines = summary(state, paper)
    assert lines[2:4] == [
        "  data=wine model=mlp: trial 0, loss=1 ± 0.014 (mean of 2 seeds)",
        "    test_accuracy=0.9 ± 0.014, test_loss=2 ± 0.028",
    ]
    assert lines[-1].endswith("--rows model --columns data --metric test_accuracy test_loss")
    tall, short = (
        list(map(plain, live_frame(Activity(state), 0, Canvas(height=n)))) for n in (24, 10)
    )
    assert tall[-1].startswith("  data=iris model=cnn  4/4      trial 12, loss=4 ± 0.014")
    assert short[-1] == "  and 2 more searches"


@pytest.mark.parametrize(("lucky", "named"), [(1, True), (9, False)])
def test_a_better_point_that_lacks_a_seed_is_named(tmp_path, table, lucky, named):
    searches = [{"for": {"model": "b"}, "n_trials": 4}]
    journal = Journal(tmp_path).launch(["model", "lr"], repeats=2, searches=searches)
    journal.run({"model": "b", "lr": 1}, 4, repeat_of=0)
    journal.run({"model": "b", "lr": 1}, 6, repeat_of=0, seed=1)
    journal.run({"model": "b", "lr": 2}, lucky, repeat_of=2)
    journal.run({"model": "b", "lr": 2}, status="failed", repeat_of=2, seed=1)
    cells, caption = table(journal.finish(), "--rows", "model")
    assert cells[1] == ["b", "5.0 ± 1.4"]
    for text in (caption, " ".join(summary(read_state(tmp_path), tmp_path))):
        assert ("Passed over" in text) == named
        assert ("a better mean: model=b lr=2 (loss=1 in 1 of 2 runs)." in text) == named


def test_a_winner_that_was_chosen_among_unlike_code_says_so(tmp_path, table):
    old, new = (sweep_of_a_loop(tmp_path / code, "mlp", [1], code) for code in ("old", "new"))
    caption = table(old, new, "--rows", "lr", "--select", "best")[1]
    assert "2 versions of the code, which differ in train.py" in caption


def test_the_budget_of_an_unfinished_search_counts_the_trials_that_ended(tmp_path, table):
    journal = Journal(tmp_path).launch(["model", "lr"], searches=[{"for": {"model": "a"}}])
    for lr in (1, 2):
        journal.run({"model": "a", "lr": lr}, lr)
    journal.create({"model": "a", "lr": 3})
    assert "Each search had 2 trials that ended" in table(tmp_path, "--rows", "model")[1]


def test_a_cell_of_several_unrepeated_runs_has_their_number(paper, table):
    cells, caption = table(paper, "--rows", "lr")
    assert cells[2] == ["2", "2.0 ± 1.3† (n=4)"]
    assert "of 8 runs" in caption and "† At least one of the runs is a search's own" in caption


def test_the_name_of_keys_that_change_together_is_refused_with_those_keys(tmp_path, capsys):
    identity = {"override size": '["w=0", "+d=1"],["w=1", "+d=2"]'}
    journal = Journal(tmp_path, identity=identity).launch(["w", "+d", "lr"])
    journal.run({"w": 0, "+d": 1, "lr": 1}, 1)
    assert "Give those, or one of them: w d." in refusal(capsys, journal.finish(), "--rows", "size")
