"""CSV that is safe in a spreadsheet, and charts stored so that they come back exactly."""

import csv
import json
import re
from pathlib import Path
from typing import Any

import pandas as pd

from interp.errors import InputError
from interp.files import PathLike, plain, write_text
from interp.plots.chart import Chart

FORMAT_VERSION = 1
RESULT_CHART = "chart.csv"
# Leading apostrophes are part of the pattern, which is what makes adding one reversible.
_FORMULA = re.compile(r"'*(?:[\s\0\ufeff]*[=+\-@＝＋－＠]|[\t\r\n])")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')
_SURROGATE = re.compile("[\ud800-\udfff]")


def write_csv(table: pd.DataFrame, path: PathLike) -> None:
    """Write a table without its index, atomically. Missing values are empty cells.

    Text that a spreadsheet would run as a formula gets a leading apostrophe. Numbers are untouched.
    """
    rows = [table.columns, *table.itertuples(index=False, name=None)]
    write_text(path, "".join((",".join(map(_cell, row)) or '""') + "\n" for row in rows))


def save_chart(chart: Chart, csv_path: PathLike) -> None:
    """Write `name.csv`, and `name.chart.json` with the kind, the options and the column types."""
    manifest = {
        "format_version": FORMAT_VERSION,
        "kind": chart.kind,
        "options": chart.options,
        "rows": len(chart.table),
        "columns": [_describe(name, column) for name, column in chart.table.items()],
    }
    try:
        text = json.dumps(manifest, indent=2, ensure_ascii=False, default=plain)
    except TypeError as error:
        raise InputError(f"cannot save the {chart.kind} chart: {error}") from None
    write_csv(chart.table, csv_path)
    write_text(_manifest_path(csv_path), text + "\n")


def load_chart(csv_path: PathLike) -> Chart:
    """Read what `save_chart` or `save_figure` wrote, or the chart in a saved result's folder."""
    if (csv_path := Path(csv_path).expanduser()).is_dir():
        csv_path /= RESULT_CHART
    manifest_path = _manifest_path(csv_path)
    try:
        header, *rows = _read_rows(Path(csv_path))
        manifest = json.loads(manifest_path.read_text(encoding="utf-8"))
        if manifest["format_version"] != FORMAT_VERSION:
            raise ValueError(
                f"it has format version {manifest['format_version']}, "
                f"and this release reads version {FORMAT_VERSION}"
            )
        columns = manifest["columns"]
        if [_restore_text(name) for name in header] != [str(each["name"]) for each in columns]:
            raise ValueError(f"its columns are not those in {manifest_path.name}")
        if len(rows) != manifest["rows"] or any(len(row) != len(header) for row in rows):
            raise ValueError(f"expected {manifest['rows']} rows of {len(header)} cells")
        table = pd.DataFrame(
            {each["name"]: _restore([r[i] for r in rows], each) for i, each in enumerate(columns)}
        )
        return Chart(manifest["kind"], table, manifest["options"])
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    except KeyError as error:
        raise InputError(f"{manifest_path} has no field {error}") from None
    except (ValueError, TypeError, IndexError, csv.Error) as error:
        raise InputError(f"cannot load the chart {csv_path}: {error}") from None


def is_missing(value: Any) -> bool:
    return pd.api.types.is_scalar(value) and bool(pd.isna(value))


def _read_rows(path: Path) -> list[list[str]]:
    limit = csv.field_size_limit(2**31 - 1)  # The default is shorter than a long prompt.
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.reader(file))
    finally:
        csv.field_size_limit(limit)
    if not rows:
        raise ValueError("it is empty")
    return rows


def _manifest_path(csv_path: PathLike) -> Path:
    return Path(csv_path).with_suffix(".chart.json")


def _cell(value: Any) -> str:
    if is_missing(value):
        return ""
    text = str(value)
    if not pd.api.types.is_number(value) and _FORMULA.match(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _restore_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _describe(name: Any, column: pd.Series) -> dict[str, Any]:
    described: dict[str, Any] = {"name": name, "dtype": str(column.dtype)}
    if isinstance(column.dtype, pd.CategoricalDtype):
        described |= {"categories": column.cat.categories.tolist(), "ordered": column.cat.ordered}
    if column.dtype.kind not in "biuf":
        # Cells that CSV cannot tell apart: "" from a missing value, or 7 from "7".
        exact = {
            str(row): value
            for row, value in enumerate(column.tolist())
            if not is_missing(value)
            and not (isinstance(value, str) and value and not _SURROGATE.search(value))
        }
        if exact:
            described["exact"] = exact
    return described


def _restore(cells: list[str], column: dict[str, Any]) -> pd.Series:
    dtype = column["dtype"]
    if dtype == "category":
        dtype = pd.CategoricalDtype(column["categories"], ordered=column["ordered"])
    parsers: dict[str, Any] = {"b": lambda c: c.lower() == "true", "i": int, "u": int, "f": float}
    parse = parsers.get(pd.api.types.pandas_dtype(dtype).kind, _restore_text)
    values = [parse(cell) if cell else None for cell in cells]
    for row, value in column.get("exact", {}).items():
        values[int(row)] = value
    return pd.Series(values, dtype=dtype)
