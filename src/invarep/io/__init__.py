"""Files as people save them, to typed columns in batches, and back."""

from invarep.io.output import check_table_path, check_writable, table_bytes, write_table
from invarep.io.raw import GAP, Hints, ReadOptions
from invarep.io.table import KEPT, Header, Table, TableFile

__all__ = [
    "GAP",
    "KEPT",
    "Header",
    "Hints",
    "ReadOptions",
    "Table",
    "TableFile",
    "check_table_path",
    "check_writable",
    "table_bytes",
    "write_table",
]
