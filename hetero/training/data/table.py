"""Reads a CSV file as text cells under named columns."""

import unicodedata
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hetero.training.errors import ExperimentError, whole_number

LAYOUT = (
    "The first row must name the columns; to pass over lines above it, set data.skip_rows. If "
    "neither commas, semicolons nor tabs divide the cells, set data.separator"
)
SEPARATORS = (",", ";", "\t")
# Where a comma marks decimals, 1.234 is above a thousand.
GROUPED_BY_POINTS = r"-?[1-9]\d{0,2}\.\d{3}"
WITH_A_POINT = r"-?\d*\.\d+"


@dataclass(frozen=True)
class Table:
    """`cells` has "" where a value is missing. Its index counts the rows below the header."""

    path: Path
    cells: pd.DataFrame
    # None if the file leaves open what a point means.
    decimal: str | None

    def error(self, problem: str) -> ExperimentError:
        return ExperimentError(f"{self.path}: {problem}.")

    def cell_error(self, name: str, wrong: pd.Series, problem: str) -> ExperimentError:
        """Names the first cell of the column that is `wrong`."""
        row = wrong.idxmax()
        value = repr(self.cells.at[row, name]) if self.cells.at[row, name] else "no value"
        others = f" (and {wrong.sum() - 1} more like it)" if wrong.sum() > 1 else ""
        return self.error(f"the column {name!r} has {value} in data row {row}{others}. {problem}")

    def column_name(self, key: str, value: Any) -> str:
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
        if self.decimal is None and (unclear := text.str.fullmatch(GROUPED_BY_POINTS)).any():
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
) -> Table:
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
    body = cells.iloc[1:].set_axis(names, axis=1).set_axis(cells.index[1:] - cells.index[0])
    if decimal is None and (separator == "," or _has_decimal_points(body)):
        decimal = "."
    return Table(path, body.mask(body.isin(list(map(str, _as_list(missing)))), ""), decimal)


def _has_decimal_points(cells: pd.DataFrame) -> bool:
    """Whether some number has a point that can't divide thousands."""
    return any(
        (text.str.fullmatch(WITH_A_POINT) & ~text.str.fullmatch(GROUPED_BY_POINTS)).any()
        for _, text in cells.items()
    )


def _read_cells(
    path: Path, encoding: str, skip_rows: int, separator: str, rows: int | None = None
) -> pd.DataFrame:
    separator = "\t" if separator == "tab" else separator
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
    """One value stands for a list of it, as in `data.drop=id`."""
    if values is None:
        return []
    return list(values) if isinstance(values, list | tuple) else [values]
