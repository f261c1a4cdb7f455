"""Every option, declared once. A field `max_gap` is the option `--max-gap`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

COLUMNS, FEATURES, MEASURES, MODEL, FILE = "Columns", "Features", "Measures", "Model", "Reading"


def _option(panel: str | None, metavar: str, help: str, **more: Any) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel=panel, **more)


def _flag(panel: str | None, name: str, help: str) -> Any:
    return typer.Option(name, metavar=" ", help=help, rich_help_panel=panel)


Data = Annotated[
    Path,
    typer.Argument(
        metavar="DATA", help="A CSV, TSV, xlsx, npz or Parquet file, or a folder of Parquet files."
    ),
]
ModelIn = Annotated[Path, typer.Argument(metavar="MODEL", help="A file written by fit.")]
ModelOut = Annotated[Path, _option(None, "MODEL", "The model file to write.")]
FolderOut = Annotated[Path, _option(None, "DIR", "The folder for the results.")]
TableOut = Annotated[Path, _option(None, "FILE", "The .csv, .tsv, .csv.gz or .parquet to write.")]
Scheduler = Annotated[str | None, _option(None, "ADDRESS", "Work on this Dask cluster.")]
Keep = Annotated[list[str] | None, _option(None, "COLS", "Columns to copy to the output.")]
Scores = Annotated[bool, _flag(None, "--scores", "Add each class's probability.")]
Compare = Annotated[
    list[str] | None,
    _option(
        COLUMNS,
        "COL",
        "Another model's predictions or scores, or a condition such as 'score>=5'. Repeatable.",
    ),
]
Prediction = Annotated[
    str, _option(COLUMNS, "COL", "The predictions to audit, or a condition such as 'score>=5'.")
]
TrueMeans = Annotated[
    str | None,
    _option(
        COLUMNS,
        "CLASS",
        "The class that a model's condition predicts when true. By default, the one it goes with.",
    ),
]


@dataclass(frozen=True, kw_only=True)
class Columns:
    target: Annotated[
        list[str] | None,
        _option(COLUMNS, "COL", "The outcome: a column, or a condition such as 'grade>=10'."),
    ] = None
    sensitive: Annotated[
        list[str],
        _option(COLUMNS, "COL", "The attribute, or a condition such as 'age>=62'. Repeatable."),
    ]
    groups: Annotated[
        list[str] | None,
        _option(COLUMNS, "COL=A,B", "Use only the rows of these groups. Repeatable."),
    ] = None
    favorable: Annotated[
        str | None,
        _option(COLUMNS, "CLASS", "The good outcome. By default, the last class in sorted order."),
    ] = None
    target_type: Annotated[
        str | None,
        _option(
            COLUMNS,
            "TYPE",
            "categorical or continuous. By default, over 20 different numbers are continuous.",
        ),
    ] = None
    categorical: Annotated[
        list[str] | None, _option(COLUMNS, "COLS", "Columns whose numbers are codes.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class Features:
    features: Annotated[
        list[str] | None, _option(FEATURES, "COLS", "Use only these columns: a,b,c.")
    ] = None
    drop: Annotated[list[str] | None, _option(FEATURES, "COLS", "Leave these columns out.")] = None
    use_sensitive: Annotated[
        bool, _flag(FEATURES, "--use-sensitive", "Make the sensitive columns features too.")
    ] = False
    base_score: Annotated[
        list[str] | None,
        _option(FEATURES, "COL", "Your own model's probability. Only a correction is learned."),
    ] = None


@dataclass(frozen=True, kw_only=True)
class Measures:
    criterion: Annotated[
        str | None,
        _option(
            MEASURES,
            "NAME",
            "demographic_parity (the default), equalized_odds or equal_opportunity.",
        ),
    ] = None
    balanced: Annotated[
        bool, _flag(MEASURES, "--balanced", "Use balanced accuracy, which suits rare classes.")
    ] = False
    min_group_size: Annotated[
        int | None, _option(MEASURES, "ROWS", "Compare no smaller group. By default 30.")
    ] = None
    seed: Annotated[
        int | None, _option(MEASURES, "N", "Seeds every random choice. By default 0.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class Model:
    max_gap: Annotated[
        float | None,
        _option(
            MODEL,
            "GAP",
            "The largest gap allowed: by default 0.02, or 0.05 for a continuous target. "
            "1 sets no limit.",
        ),
    ] = None
    selection_rate: Annotated[
        float | None, _option(MODEL, "SHARE", "Hold the share of favourable predictions.")
    ] = None
    encoder: Annotated[
        bool, _flag(MODEL, "--encoder", "Make features that hide the attribute, not predictions.")
    ] = False
    closed_form: Annotated[
        bool, _flag(MODEL, "--closed-form", "The paper's encoder, which equalises only means.")
    ] = False
    tau: Annotated[
        float | None, _option(MODEL, "WEIGHT", "An encoder's invariance, from 0 to 1.")
    ] = None
    components: Annotated[int | None, _option(MODEL, "N", "How many columns an encoder makes.")] = (
        None
    )


@dataclass(frozen=True, kw_only=True)
class File:
    names: Annotated[
        str | None, _option(FILE, "A,B,C", "Column names for a file without a header.")
    ] = None
    header_row: Annotated[int | None, _option(FILE, "N", "The row of names, from 1.")] = None
    separator: Annotated[
        str | None, _option(FILE, "CHAR", "A character, or comma, semicolon, tab or space.")
    ] = None
    encoding: Annotated[str | None, _option(FILE, "NAME", "Such as cp1251 or shift_jis.")] = None
    decimal: Annotated[str | None, _option(FILE, "MARK", "The decimal mark: . or ,")] = None
    date_order: Annotated[str | None, _option(FILE, "ORDER", "dmy or mdy.")] = None
    sheet: Annotated[str | None, _option(FILE, "NAME", "A sheet's name, or number from 1.")] = None
    missing: Annotated[
        list[str] | None, _option(FILE, "VALUES", "More cells that mean missing: -999,refused.")
    ] = None
