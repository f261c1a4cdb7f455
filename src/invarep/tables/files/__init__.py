"""Files as people save them, to typed columns in batches, and back."""

from invarep.tables.files.opening import column_names, open_table
from invarep.tables.files.options import Hints, Kind, ReadOptions
from invarep.tables.files.table import Part, Table
from invarep.tables.files.writing import check_not_input, check_table_path, write_table

__all__ = [
    "Hints",
    "Kind",
    "Part",
    "ReadOptions",
    "Table",
    "check_not_input",
    "check_table_path",
    "column_names",
    "open_table",
    "write_table",
]
