"""Reads a CSV file's cells, turns its columns into a target and features, and refuses unclear ones.

It stands apart from `csv.py` because it imports pandas.
"""

import logging
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hetero.integrations.restoring import remark
from hetero.training.data.arrays import Labelled, standardized
from hetero.training.data.encoding import learnt
from hetero.training.errors import ExperimentError, whole_number

LAYOUT = (
    "The first row must name the columns; to pass over lines above it, set data.skip_rows. If "
    "neither commas, semicolons nor tabs divide the cells, set data.separator"
)
SEPARATORS = (",", ";", "\t")
# Where a comma marks decimals, 1.234 is above a thousand.
GROUPED_BY_POINTS = r"-?[1-9]\d{0,2}\.\d{3}"
WITH_A_POINT = r"-?\d*\.\d+"

log = logging.getLogger("hetero.training")

# A target with more whole numbers than this may as well be a count or a price.
MOST_NUMBERED_CLASSES = 20
# `id`, `user_id` and `PassengerId`, but not `acid`; and what pandas calls a saved index.
ID_NAME = re.compile(r"(?i:(^|[\W_])id$)|[a-z]I[dD]$|^Unnamed: \d+$")
PLAIN_NUMBERS = (
    "Write numbers without units or thousands separators; for decimal commas, add "
    "\"data.decimal=','\". If it marks a missing value, list it in data.missing"
)


@dataclass(frozen=True)
class CsvTable:
    """A file's cells as text, under named columns.

    `cells` has "" where a value is missing. Its index counts the rows below the header.
    """

    path: Path
    cells: pd.DataFrame
    # None if the file leaves open what a point means.
    decimal: str | None

    def error(self, problem: str) -> ExperimentError:
        return ExperimentError(f"{self.path}: {problem}.")

    def cell_error(self, name: str, wrong: pd.Series, problem: str) -> ExperimentError:
        """An error that names the first cell of the column that is `wrong`."""
        row = wrong.idxmax()
        value = repr(self.cells.at[row, name]) if self.cells.at[row, name] else "no value"
        others = f" (and {wrong.sum() - 1} more like it)" if wrong.sum() > 1 else ""
        return self.error(f"the column {name!r} has {value} in data row {row}{others}. {problem}")

    def column_name(self, key: str, value: Any) -> str:
        """The column that the config's `key` means by `value`. Case counts only between two."""
        name = unicodedata.normalize("NFC", str(value)).strip()
        alike = [each for each in self.cells if each.casefold() == name.casefold()]
        if len(alike) == 1:
            return alike[0]
        if name not in self.cells:
            found = ", ".join(map(repr, self.cells.columns[:30]))
            more = ", ..." if len(self.cells.columns) > 30 else ""
            spelled = {each.casefold(): each for each in self.cells}
            close = get_close_matches(name.casefold(), spelled, n=1, cutoff=0.8)
            hint = f". The closest is {spelled[close[0]]!r}" if close else f". {LAYOUT}"
            raise self.error(f"{key} names {name!r}, but the columns are {found}{more}{hint}")
        return name

    def column_names(self, key: str, values: Any) -> list[str]:
        return [self.column_name(key, value) for value in _as_list(values)]

    def numbers(self, name: str) -> pd.Series:
        """The column's values, with NaN for each cell that is not a finite number."""
        text = self.cells[name].str.replace("\N{MINUS SIGN}", "-")
        if self.decimal is None:
            unclear = text.str.fullmatch(GROUPED_BY_POINTS)
            if unclear.any():
                raise self.cell_error(
                    name,
                    unclear,
                    "If the point marks decimals, add data.decimal=. to the command. If it divides "
                    "thousands, save the numbers without it",
                )
        if self.decimal == ",":
            # The swap leaves a point, which may divide thousands, unreadable.
            text = text.str.translate(str.maketrans(",.", ".,"))
        numbers = pd.to_numeric(text, errors="coerce").astype(np.float64)
        return numbers.where(np.isfinite(numbers))


def read_table(
    path: Path,
    separator: str | None,
    decimal: str | None,
    encoding: str,
    skip_rows: int,
    missing: Any,
) -> CsvTable:
    """Read the file. A `separator` or `decimal` of None is worked out from its content."""
    if decimal not in (".", ",", None):
        raise ExperimentError(f"data.decimal is {decimal!r}; it must be '.', ',' or null.")
    read = partial(_read_cells, path, encoding, whole_number("data.skip_rows", skip_rows, 0))
    if separator is None:
        separator = max(SEPARATORS, key=lambda each: read(each, rows=1).shape[1])
    cells = read(separator)
    cells = cells.fillna("").apply(lambda column: column.str.normalize("NFC").str.strip())
    # Spreadsheets save the empty rows and columns around a table.
    filled = cells != ""
    cells = cells.loc[filled.any(axis=1), filled.any(axis=0)]
    if len(cells) < 2:
        raise ExperimentError(f"{path} has no rows of data. It needs a header, and rows below it.")
    names = pd.Index([name or f"column{place + 1}" for place, name in cells.iloc[0].items()])
    if names.has_duplicates:
        raise ExperimentError(
            f"{path}: two columns are named {names[names.duplicated()][0]!r}. "
            "The first row must give each column a name of its own."
        )
    row_numbers = cells.index[1:] - cells.index[0]
    body = cells.iloc[1:].set_axis(names, axis=1).set_axis(row_numbers)
    if decimal is None and (separator == "," or _has_decimal_points(body)):
        decimal = "."
    missing_words = [str(word) for word in _as_list(missing)]
    return CsvTable(path, body.mask(body.isin(missing_words), ""), decimal)


def _has_decimal_points(cells: pd.DataFrame) -> bool:
    """Whether some number has a point that can't divide thousands."""
    return any(
        (text.str.fullmatch(WITH_A_POINT) & ~text.str.fullmatch(GROUPED_BY_POINTS)).any()
        for _, text in cells.items()
    )


def _read_cells(
    path: Path, encoding: str, skip_rows: int, separator: str, rows: int | None = None
) -> pd.DataFrame:
    if separator == "tab":
        separator = "\t"
    if not isinstance(separator, str) or len(separator) != 1:
        raise ExperimentError(f"data.separator is {separator!r}; it must be one character, or tab.")
    try:
        # With a header, pandas would rename repeated names, and take the first column for an index
        # if the rows are longer than the header.
        return pd.read_csv(
            path,
            sep=separator,
            encoding=encoding,
            skiprows=skip_rows,
            nrows=rows,
            header=None,
            dtype=str,
            keep_default_na=False,
            skipinitialspace=True,
        )
    except (UnicodeError, LookupError) as error:
        raise ExperimentError(
            f"{path} can't be read as {encoding} text ({error}). Save it as CSV in UTF-8, or set "
            "data.encoding, as in data.encoding=cp1252 or data.encoding=utf-16."
        ) from None
    except (pd.errors.ParserError, pd.errors.EmptyDataError, OSError) as error:
        raise ExperimentError(
            f"{path} can't be read as a table ({str(error).strip()}). {LAYOUT}."
        ) from None


def _as_list(values: Any) -> list[Any]:
    """`values` as a list. One value stands for a list of it, as in `data.drop=id`."""
    if values is None:
        return []
    return list(values) if isinstance(values, list | tuple) else [values]


def read_target(table: CsvTable, name: str, regression: bool | None) -> np.ndarray:
    """Quantities or class labels. If `regression` is None, the column must clearly hold classes."""
    text = table.cells[name]
    numbers = table.numbers(name)
    if (text == "").any():
        raise table.cell_error(
            name,
            text == "",
            "Every row needs a target: fill it in or remove the row. "
            "Empty cells and the words in data.missing count as no value",
        )
    if regression:
        if numbers.isna().any():
            raise table.cell_error(
                name, numbers.isna(), f"Regression needs a finite number. {PLAIN_NUMBERS}"
            )
        _check_no_total(table, name, numbers)
        return numbers.to_numpy()
    if numbers.isna().any():
        _check_spelling(table, name)
        _check_classes(table, name, text)
        return text.to_numpy(dtype=str)
    if regression is None and ((numbers % 1).any() or numbers.nunique() > MOST_NUMBERED_CLASSES):
        raise table.error(
            f"the target {name!r} has {numbers.nunique()} different numbers, from "
            f"{numbers.min():g} to {numbers.max():g}. Add data.regression=true to predict it as a "
            "quantity, or data.regression=false if each number is a class"
        )
    _check_classes(table, name, numbers)
    return numbers.to_numpy()


def read_features(
    table: CsvTable,
    target: str,
    features: Sequence[str] | None,
    drop: Sequence[str],
    categorical: Sequence[str],
    fill_missing: bool,
) -> dict[str, pd.Series]:
    """Each feature's column: floats, or text for categories. A missing value is NaN."""
    listed = table.column_names("data.features", features)
    categories = table.column_names("data.categorical", categorical)
    dropped = table.column_names("data.drop", drop)
    if target in listed:
        raise table.error(f"data.features has the target {target!r}. Take it out of that list")
    usable = listed or [name for name, text in table.cells.items() if not _is_constant(text)]
    names = [name for name in usable if name not in (target, *dropped)]
    if not names:
        raise table.error(f"no column is left to predict {target!r} from")
    columns = {}
    for name in names:
        text = table.cells[name]
        if not fill_missing and (text == "").any():
            raise table.cell_error(
                name,
                text == "",
                "Add data.fill_missing=true to fill such cells from the training set, "
                "or list the column in data.drop",
            )
        # Text with digits may be amounts or dates, which make useless categories.
        if name in categories or not text.str.contains(r"\d").any():
            _check_spelling(table, name)
            _warn_of_lone_categories(table, name)
            columns[name] = text.where(text != "")
        else:
            columns[name] = _read_numbers(table, name)
        if name not in listed + categories and _identifies_rows(name, columns[name]):
            raise table.error(
                f"the column {name!r} seems to number or name the rows, which can give the target "
                "away. List it in data.drop, or name all the columns to use in data.features"
            )
    return columns


def encode(
    table: CsvTable, columns: dict[str, pd.Series], training_rows: np.ndarray, standardize: bool
) -> np.ndarray:
    """A row of numbers for each row. Means, scales and categories are the training rows' alone."""
    blocks: list[np.ndarray] = []
    for name, known in learnt("columns", lambda: _describe(table, columns, training_rows)).items():
        column = columns.get(name)
        if column is None or (column.dtype == np.float64) != isinstance(known, float):
            raise table.error(
                f"the checkpoint was trained on a column {name!r} of "
                f"{'numbers' if isinstance(known, float) else 'categories'}, which isn't among the "
                "features. If it doesn't vary here, name all the columns in data.features"
            )
        if isinstance(known, float):
            block = column.fillna(known).to_numpy()[:, None]
            blocks.append(_scaled(block, training_rows) if standardize else block)
        else:
            blocks.extend((column == each).to_numpy()[:, None] for each in known)
    return np.hstack(blocks)


def _describe(
    table: CsvTable, columns: dict[str, pd.Series], training_rows: np.ndarray
) -> dict[str, float | list[str]]:
    """Each column's mean or categories. By name, so that the order in the file has no effect."""
    found: dict[str, float | list[str]] = {}
    for name in sorted(columns, key=lambda each: (each.casefold(), each)):
        known = columns[name].iloc[training_rows].dropna()
        if known.empty:
            raise table.error(
                f"the column {name!r} has no value in the training set. List it in data.drop"
            )
        found[name] = float(known.mean()) if known.dtype == np.float64 else sorted(known.unique())
    return found


def _scaled(block: np.ndarray, training_rows: np.ndarray) -> np.ndarray:
    no_labels = np.empty(0)
    training = Labelled(block[training_rows], no_labels)
    _, whole = standardized(training, Labelled(block, no_labels))
    return whole.x


def _read_numbers(table: CsvTable, name: str) -> pd.Series:
    numbers = table.numbers(name)
    wrong = numbers.isna() & (table.cells[name] != "")
    if wrong.any():
        raise table.cell_error(
            name,
            wrong,
            f"That is not a finite number. {PLAIN_NUMBERS}. "
            "If the column doesn't hold numbers, list it in data.categorical or data.drop",
        )
    return numbers


def _is_constant(text: pd.Series) -> bool:
    """Whether all rows have one value. An empty column is more likely a fault of the export."""
    return text.nunique() == 1 and text.iloc[0] != ""


def _warn_of_lone_categories(table: CsvTable, name: str) -> None:
    text = table.cells[name]
    alone = ~text.duplicated(keep=False) & (text != "")
    if alone.any():
        problem = "No other row has that category. If it is a slip, correct it"
        warning = str(table.cell_error(name, alone, problem))
        log.warning("%s", warning)
        remark(warning)


def _identifies_rows(name: str, column: pd.Series) -> bool:
    """Whether the column looks like an id, by its name or by its values."""
    if ID_NAME.search(name):
        return True
    if column.dtype != np.float64:
        return column.nunique() > len(column) / 2
    if not column.is_unique or (column % 1).any():
        return False
    return column.is_monotonic_increasing or column.max() - column.min() == len(column) - 1


def _check_spelling(table: CsvTable, name: str) -> None:
    """Refuse two spellings of one word, which would be two classes or categories."""
    seen: dict[str, str] = {}
    for value in table.cells[name].unique():
        words = unicodedata.normalize("NFKC", value).casefold().split()
        plain = "".join(filter(str.isprintable, " ".join(words)))
        # The case of a single letter is often all that tells two codes apart.
        if len(plain) > 1 and seen.setdefault(plain, value) != value:
            raise table.cell_error(
                name,
                table.cells[name] == value,
                f"Other rows have {seen[plain]!r}. Spell them alike, or clearly apart",
            )


def _check_no_total(table: CsvTable, name: str, numbers: pd.Series) -> None:
    """Refuse a spreadsheet's row of totals, which would be one sample that outweighs all others."""
    last = numbers.iloc[-1]
    others = numbers.iloc[:-1]
    if last > others.max() and np.isclose(last, others.sum(), rtol=1e-3):
        raise table.cell_error(
            name, numbers == last, "That is the sum of the rows above. Remove the row of totals"
        )


def _check_classes(table: CsvTable, name: str, labels: pd.Series) -> None:
    alone = ~labels.duplicated(keep=False)
    if alone.any():
        raise table.cell_error(
            name,
            alone,
            "No other row has that class, so it can't be both learnt and checked. Correct or "
            "remove the row. To predict a quantity, add data.regression=true",
        )
    if labels.nunique() == 1:
        raise table.error(
            f"every row has {table.cells[name].iloc[0]!r} in the target {name!r}; "
            "it needs at least two classes"
        )
