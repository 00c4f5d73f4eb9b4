"""What the search's benchmarks give a method, and what they make of its runs."""

import argparse
import json
from dataclasses import replace

import numpy
import pandas
import pytest

from benchmarks.search import add_arguments, hints, main
from benchmarks.search.families import FAMILIES, T
from benchmarks.search.replay import METHODS
from benchmarks.search.tables import Replay, Table, read_tables

RATES = (0.001, 0.01, 0.1, 1.0)
WIDTHS = (8, 16, 32)
BEST = {"k0": 0.01, "k1": 8}


@pytest.fixture
def data(tmp_path):
    """Two siblings with one best row, and defaults for the first."""
    folder = tmp_path / "curves"
    folder.mkdir()
    rows = pandas.DataFrame([{"lr": lr, "width": width} for lr in RATES for width in WIDTHS])
    ends = abs(numpy.log10(rows.lr) + 2) + rows.width / 100
    curves = [(row, step, end + 1 / step) for row, end in ends.items() for step in (1, 2, 3, 4)]
    for name in ("a", "b"):
        rows.to_csv(folder / f"{name}_configs.csv", index_label="config")
        frame = pandas.DataFrame(curves, columns=["config", "step", "loss"])
        frame.to_csv(folder / f"{name}_curves.csv", index=False)
    (tmp_path / "defaults.csv").write_text("table,key,value\na,width,64\na,lr,0.1\n")
    return folder


def table_in(data):
    return read_tables(data, data.parent / "defaults.csv")[0]


def benchmark(data, *options):
    parser = argparse.ArgumentParser()
    add_arguments(parser)
    path = data / "times.json"
    given = ["--jobs", "1", "--json", str(path), *map(str, options)]
    main(parser.parse_args(given, argparse.Namespace(data=data)))
    return json.loads(path.read_text())


def test_the_file_has_a_time_for_each_table_method_and_seed(data):
    times = benchmark(data, "--seeds", 2)
    assert list(times) == ["a", "b"]
    assert list(times["a"]) == ["tune_asha", "tpe_asha", "freeze_thaw"]
    for marks in times["a"].values():
        assert {mark: len(own) for mark, own in marks.items()} == {"top1": 2, "top5": 2}
        assert all(1 <= time < 20 for time in marks["top1"])


def test_a_benchmark_makes_only_the_runs_that_its_log_lacks(data):
    log = data / "log"
    logged = {"table": "a", "method": "asha_defaults", "seed": 1, "top1": 17, "top5": 16}
    log.write_text(json.dumps(logged) + "\n")
    options = ("--methods", "asha_defaults", "--log", log)
    times = benchmark(data, *options, "--seeds", 1, "--asha-seeds", 3)
    assert list(times) == ["a"]
    assert times["a"]["asha_defaults"]["top1"][1] == 17
    assert [json.loads(line)["seed"] for line in log.read_text().splitlines()] == [1, 0, 2]
    assert benchmark(data, *options, "--report") == times


def test_the_row_nearest_to_the_defaults_runs_first(data, monkeypatch):
    monkeypatch.setattr(hints, "DEFAULTS_NOISE", 0)
    table = table_in(data)
    plan = hints.defaults(table, 0)
    assert plan.warm == (plan.prior.defaults,) == ({"k0": 0.1, "k1": 32},)
    _, loss = next(iter(METHODS["asha_defaults"].reports(table, plan, 0)))
    assert loss == pytest.approx(1 + 32 / 100 + 1)


@pytest.mark.parametrize("first", [(), (7, 3)])
def test_asha_on_the_bare_queue_reports_as_on_the_loop_where_no_two_steps_end_at_once(first):
    generator = numpy.random.default_rng(0)
    lengths = [12, 12, 9, 5] * 10
    losses = [generator.random(length).tolist() for length in lengths]
    losses[0][1] = losses[1][4] = numpy.nan
    seconds = [generator.uniform(50, 100, length).tolist() for length in lengths]
    table = Table("t", pandas.DataFrame({"x": range(40)}), losses, seconds, [12] * 40)
    plan = replace(hints.no_hint(table), warm=tuple(map(table.params, first)))
    on_loop = METHODS["tune_asha_on_loop"].reports(table, plan, 2)
    bare = list(METHODS["tune_asha"].reports(table, plan, 2))
    assert len(on_loop) > 100
    numpy.testing.assert_allclose(bare[: len(on_loop)], on_loop, atol=1e-5)


def test_an_earlier_sweep_is_made_once_for_all_that_share_its_folder(data, monkeypatch):
    def read_anew():
        read_tables.cache_clear()
        return read_tables(data, None, data / "sweeps")[0]

    made = hints.sibling(read_anew(), 0)
    monkeypatch.delattr(Replay, "play")
    assert hints.sibling(read_anew(), hints.SWEEPS) == made


def test_bad_defaults_are_rows_of_the_worst_quarter(data):
    drawn = [hints.bad_defaults(table_in(data), seed).prior.defaults for seed in range(20)]
    assert {(row["k0"], row["k1"]) for row in drawn} == {(1.0, width) for width in WIDTHS}


def test_a_siblings_best_point_runs_first_and_a_mirrored_one_lies_opposite(data):
    plain = hints.sibling(table_in(data), 0)
    mirrored = hints.mirrored(table_in(data), 0)
    assert plain.warm[0] == BEST
    assert mirrored.warm[0] == {"k0": 0.1, "k1": 32}
    for plan in (plain, mirrored):
        [source] = plan.prior.sources
        assert source.name == "b"
        assert min(source.trials, key=lambda trial: trial.losses[-1][1]).params == plan.warm[0]


def test_random_search_has_the_percentile_of_the_best_of_so_many_unless_noise_misleads_it():
    exact = replace(FAMILIES["normal"], noise=0)
    steps = numpy.array([T, 1.5 * T, 9 * T])
    assert exact.random_search(steps) == pytest.approx([50, (50 + 100 / 3) / 2, 10], rel=0.02)
    assert replace(exact, noise=100).random_search(steps) == pytest.approx([50] * 3, rel=0.02)
