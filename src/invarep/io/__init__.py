"""Files as people save them, to typed columns in batches, and back."""

from invarep.io.output import check_table_path, check_writable, csv_bytes, write_table
from invarep.io.raw import Hints, Kind, ReadOptions
from invarep.io.table import Header, Part, Table, TableFile

__all__ = [
    "Header",
    "Hints",
    "Kind",
    "Part",
    "ReadOptions",
    "Table",
    "TableFile",
    "check_table_path",
    "check_writable",
    "csv_bytes",
    "write_table",
]
