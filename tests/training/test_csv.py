import unicodedata

import numpy as np
import pytest
import torch

from hetero.training import ExperimentError
from hetero.training.data import load_csv

HEADER = "size,city,kind"
ROWS = [f"{i % 2 * 10 + i / 8},{('Oslo', 'Zürich', 'Zz')[i % 3]},{'ab'[i % 2]}" for i in range(20)]


def table(header=HEADER, rows=ROWS):
    return "\n".join([header, *rows]) + "\n"


def with_column(name, cells):
    return table(f"{name},{HEADER}", [f"{c},{row}" for c, row in zip(cells, ROWS, strict=True)])


def with_row(row):
    return table(rows=[*ROWS, row])


CLEAN = table()
SEMICOLONS = CLEAN.replace(",", ";")
THOUSANDS = table("size;kind", ["750;a", "1.250;b"] * 10)


@pytest.fixture
def load(tmp_path):
    def write_and_load(content, target="kind", **options):
        path = tmp_path / "own.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return [part.tensors for part in load_csv(path, target, test_fraction=0.2, **options)]

    return write_and_load


def test_categories_become_indicators_and_classes_are_numbered_in_sorted_order(load):
    parts = load(CLEAN, standardize=False)
    assert [len(y) for _, y in parts] == [12, 4, 4]
    found = sorted((*x.tolist(), int(y)) for part in parts for x, y in zip(*part, strict=True))
    indicators = [(1, 0, 0), (0, 0, 1), (0, 1, 0)]
    assert found == sorted((*indicators[i % 3], i % 2 * 10 + i / 8, i % 2) for i in range(20))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        pytest.param(CLEAN.encode("utf-8-sig"), {}, id="bom"),
        pytest.param(CLEAN.replace("\n", "\r\n"), {}, id="crlf"),
        pytest.param(CLEAN.replace(",", " , "), {}, id="spaces"),
        pytest.param(CLEAN.replace("\n", ",\n") + ",,,\n\n", {}, id="empty margins"),
        pytest.param(CLEAN.replace("Oslo", '"Oslo"'), {}, id="quotes"),
        pytest.param(unicodedata.normalize("NFD", CLEAN), {}, id="nfd"),
        pytest.param(
            "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.split()), {}, id="order"
        ),
        pytest.param(CLEAN.replace(HEADER, "Size,city,KIND"), {}, id="case"),
        pytest.param(CLEAN.replace(",", "\t"), {}, id="tabs"),
        pytest.param(CLEAN.replace(",", "\t"), {"separator": "tab"}, id="named tabs"),
        pytest.param(CLEAN.replace(",", "|"), {"separator": "|"}, id="bars"),
        pytest.param(SEMICOLONS, {}, id="semicolons"),
        pytest.param(SEMICOLONS.replace("Oslo", '"Oslo"').replace("size", '"size"'), {}, id="both"),
        pytest.param(SEMICOLONS.replace(".", ","), {"decimal": ","}, id="commas"),
        pytest.param(with_column("saved", ["2024-01-02"] * 20), {}, id="constant"),
        pytest.param(CLEAN.encode("cp1252"), {"encoding": "cp1252"}, id="cp1252"),
        pytest.param("Survey\n\n" + CLEAN, {"skip_rows": 2}, id="title"),
        pytest.param(with_column("id", range(20)), {"drop": "id"}, id="drop"),
        pytest.param(with_column("", range(20)), {"features": ["size", "city"]}, id="features"),
    ],
)
def test_file_as_people_save_it_gives_the_same_bits(load, content, options):
    torch.testing.assert_close(load(content, **options), load(CLEAN), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN.replace(",", ":"), {}, "columns are 'size:city:kind'.*data.separator"),
        (SEMICOLONS.replace(".", ","), {}, "'0,0' in data row 1.*data.decimal"),
        (THOUSANDS, {}, "'1.250' in data row 2.*divides thousands"),
        (SEMICOLONS, {"separator": ";", "decimal": ","}, "'0.0' in data row 1.*thousands"),
        (CLEAN.encode("cp1252"), {}, "as utf-8 text.*data.encoding"),
        (CLEAN.encode("utf-16"), {}, "as utf-8 text.*data.encoding"),
        ("Survey,,\n" + CLEAN, {}, "data.skip_rows"),
        ("", {}, "can't be read as a table"),
        (HEADER, {}, "no rows of data"),
        (CLEAN, {"target": "kinds"}, "The closest is 'kind'"),
        (CLEAN, {"drop": ["town"]}, "data.drop names 'town'"),
        (CLEAN, {"features": ["size", "kind"]}, "data.features has the target"),
        (CLEAN, {"drop": ["size", "city"]}, "no column is left"),
        (table(rows=[f"7,{row}" for row in ROWS]), {}, "Expected 3 fields in line 2, saw 4"),
        (with_column("size", [1] * 20), {}, "two columns are named 'size'"),
        (with_column("", range(20)), {}, "'column1' seems to number.*data.drop"),
        (with_column("row", [*range(10, 20), *range(10)]), {}, "'row' seems to number"),
        (with_column("PatientId", [3, 8] * 10), {}, "'PatientId' seems to number"),
        (with_column("name", "abcdefghijklmnopqrst"), {}, "'name' seems to number or name"),
        (
            with_column("day", ["2024-01-02", "2024-01-03"] * 10),
            {},
            "'2024-01-02'.*data.categorical",
        ),
        (with_row(",Oslo,a"), {}, "'size' has no value in data row 21.*data.fill_missing"),
        (with_row("NA,Oslo,a"), {}, "'size' has no value in data row 21"),
        (with_row("inf,Oslo,a"), {}, "'inf' in data row 21. That is not a finite number"),
        (with_row('"1,200",Oslo,a'), {}, "'1,200' in data row 21.*thousands"),
        (with_row("1,OSLO,a"), {}, "'OSLO' in data row 21. Other rows have 'Oslo'"),
        (with_row("1,Os\u200blo,a"), {}, "in data row 21. Other rows have 'Oslo'"),
        (with_row("1,Oslo,"), {"fill_missing": True}, "Every row needs a target"),
        (with_row("1,Oslo,aa"), {}, "'aa' in data row 21. No other row has that class"),
        (CLEAN.replace(",b", ",a"), {}, "at least two classes"),
        (CLEAN, {"target": "size"}, "20 different numbers.*data.regression=true"),
        (CLEAN, {"regression": True}, "'a' in data row 1.*Regression needs a finite number"),
        (with_row("123.75,Total,a"), {"target": "size", "regression": True}, "row of totals"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_unclear_file_is_refused_with_its_name_and_the_cause(load, content, options, message):
    with pytest.raises(ExperimentError, match=f"own.csv.*{message}"):
        load(content, **options)


def test_point_that_may_divide_thousands_is_read_as_the_config_says(load):
    x, _ = load(THOUSANDS, decimal=".", standardize=False)[0]
    assert set(x.flatten().tolist()) == {750, 1.25}


def test_typographic_minus_is_a_minus(load):
    typeset, plain = (with_row(f"{minus}1,Oslo,a") for minus in "\N{MINUS SIGN}-")
    torch.testing.assert_close(load(typeset), load(plain))


def test_category_of_one_row_is_named_in_a_warning(load, caplog):
    load(with_row("1,Olso,a"))
    assert "'Olso' in data row 21. No other row has that category" in caplog.text


def test_held_out_rows_have_no_effect_on_scales_fills_or_categories(load):
    sizes = [float(row.split(",")[0]) for row in ROWS]
    training = load(CLEAN, standardize=False)[0][0][:, -1].tolist()
    changed = [
        row if size in training else f"{'' if row[-1] == 'a' else 1000},Bern{town},{row[-1]}"
        for size, row, town in zip(sizes, ROWS, "abcdefghijklmnopqrst", strict=True)
    ]
    parts = load(table(rows=changed), fill_missing=True, categorical=["city"])
    torch.testing.assert_close(parts[0], load(CLEAN)[0])
    far = (1000 - np.mean(training)) / np.std(training)
    for x, y in parts[1:]:
        assert x.numpy() == pytest.approx(np.outer(y, [0, 0, 0, far]), abs=1e-4)


def test_numbers_can_be_categories_and_words_of_missing_can_be_classes(load):
    content = with_column("zip", [8001, 3000] * 10).replace(",a", ",NA")
    x, y = load(content, features=["zip"], categorical=["zip"], missing=[])[0]
    assert x.tolist() == [[0, 1] if label == 0 else [1, 0] for label in y]


@pytest.mark.parametrize(
    ("overrides", "metric"),
    [
        (["data.target=kind"], "test_accuracy"),
        (["data.target=size", "data.regression=true"], "test_r2"),
    ],
)
def test_config_learns_from_a_file_and_tests(config, run, tmp_path, overrides, metric):
    (tmp_path / "own.csv").write_text(CLEAN, encoding="utf-8")
    cfg = config(f"data.path={tmp_path}/own.csv", "trainer.epochs=40", *overrides, data="csv")
    assert run(cfg).closing[0][metric] > 0.9
