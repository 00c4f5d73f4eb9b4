"""Turns a table's text columns into a target and features, and refuses those that are unclear."""

import logging
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from hetero.training.data.arrays import Labelled, standardized
from hetero.training.data.table import Table

log = logging.getLogger("hetero.training")

# A target with more whole numbers than this may as well be a count or a price.
MOST_NUMBERED_CLASSES = 20
# `id`, `user_id` and `PassengerId`, but not `acid`; and what pandas calls a saved index.
ID_NAME = re.compile(r"(?i:(^|[\W_])id$)|[a-z]I[dD]$|^Unnamed: \d+$")
PLAIN_NUMBERS = (
    "Write numbers without units or thousands separators; for decimal commas, add "
    "\"data.decimal=','\". If it marks a missing value, list it in data.missing"
)


def read_target(table: Table, name: str, regression: bool | None) -> np.ndarray:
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
    table: Table,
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
    table: Table, columns: dict[str, pd.Series], training_rows: np.ndarray, standardize: bool
) -> np.ndarray:
    """A row of numbers for each row. Means, scales and categories are the training rows' alone."""
    blocks = []
    # By name, so that the order of the file's columns has no effect.
    for name in sorted(columns, key=lambda each: (each.casefold(), each)):
        column = columns[name]
        known = column.iloc[training_rows].dropna()
        if known.empty:
            raise table.error(
                f"the column {name!r} has no value in the training set. List it in data.drop"
            )
        if column.dtype == np.float64:
            block = column.fillna(known.mean()).to_numpy()[:, None]
            blocks.append(_scaled(block, training_rows) if standardize else block)
        else:
            blocks.extend((column == each).to_numpy()[:, None] for each in sorted(known.unique()))
    return np.hstack(blocks)


def _scaled(block: np.ndarray, training_rows: np.ndarray) -> np.ndarray:
    no_labels = np.empty(0)
    return standardized(Labelled(block[training_rows], no_labels), Labelled(block, no_labels))[1].x


def _read_numbers(table: Table, name: str) -> pd.Series:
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
    """An empty column is more likely a fault of the export, so it doesn't count."""
    return text.nunique() == 1 and text.iloc[0] != ""


def _warn_of_lone_categories(table: Table, name: str) -> None:
    text = table.cells[name]
    alone = ~text.duplicated(keep=False) & (text != "")
    if alone.any():
        problem = "No other row has that category. If it is a slip, correct it"
        log.warning("%s", table.cell_error(name, alone, problem))


def _identifies_rows(name: str, column: pd.Series) -> bool:
    if ID_NAME.search(name):
        return True
    if column.dtype != np.float64:
        return column.nunique() > len(column) / 2
    if not column.is_unique or (column % 1).any():
        return False
    return column.is_monotonic_increasing or column.max() - column.min() == len(column) - 1


def _check_spelling(table: Table, name: str) -> None:
    """Two spellings of one word would be two classes or categories."""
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


def _check_no_total(table: Table, name: str, numbers: pd.Series) -> None:
    """A spreadsheet's row of totals would be one sample that outweighs all others."""
    last = numbers.iloc[-1]
    others = numbers.iloc[:-1]
    if last > others.max() and np.isclose(last, others.sum(), rtol=1e-3):
        raise table.cell_error(
            name, numbers == last, "That is the sum of the rows above. Remove the row of totals"
        )


def _check_classes(table: Table, name: str, labels: pd.Series) -> None:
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
