import io
import pickle
import zipfile
from datetime import date

import polars as pl
import pytest
import xlsxwriter

from invarep._errors import InputError

TABLE = [["x", "y"], *([i, "a"] for i in range(10))]


def workbook(corner=(0, 0), stray=None, **sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for i, row in enumerate(rows):
                sheet.write_row(corner[0] + i, corner[1], row)
        if stray is not None:
            sheet.write(1_000_000, 16_000, stray, book.add_format({"bold": True}))
    return file.getvalue()


def drawn(change):
    """TABLE, with a change to its sheet."""
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet("Data")
        for i, row in enumerate(TABLE):
            sheet.write_row(i, 0, row)
        change(sheet)
    return file.getvalue()


def test_cells_keep_their_exact_values(read):
    rows = [(1.234, 1e-20, date(2024, 2, 1), True, "007"), (2.345, 1 / 3, None, False, "1.5")]
    content = workbook((2, 1), Data=[["Title"], [], list("abcde"), *rows])
    table = read(content, "data.xlsx", categorical=("e",), decimal=",")
    assert table.collect().rows() == rows
    assert table.aligned(["a", "c"]).collect().row(0)[5:7] == ("1.234", "2024-02-01")


def test_numbers_as_text_mix_with_real_ones(read):
    content = workbook(Data=[["x", "y"], [1.234, "a"], ["1.234,5", "b"], ["2.000", "c"]])
    assert read(content, "data.xlsx").collect()["x"].to_list() == [1.234, 1234.5, 2000]


def test_thousands_in_text_cells_need_the_mark_unless_the_sheet_shows_it(read):
    rows = [["income", "y"], ["34,600", "a"], ["51,200", "b"]]
    with pytest.raises(InputError, match=r"'34,600' \(row 2\).*--decimal"):
        read(workbook(Data=rows), "data.xlsx")
    for table in (
        read(workbook(Data=rows), "marked.xlsx", decimal="."),
        read(workbook(Data=[*rows, ["1,034,600", "c"]]), "data.xlsx"),
    ):
        assert table.collect()["income"][:2].to_list() == [34_600, 51_200]


def test_a_late_word_is_named_with_its_row(read):
    rows = [["x", "y"], *([i, i] for i in range(1_500)), ["oops", 1]]
    with pytest.raises(InputError, match=r"'oops' \(row 1,504\)"):
        read(workbook((2, 0), Data=rows), "data.xlsx")


def test_parts_hold_the_rows(read, small_batches):
    table = read(workbook(Data=TABLE + TABLE[1:] * 4), "data.xlsx")
    parts = [pickle.loads(pickle.dumps(part))() for part in table.parts()]
    assert len(parts) == 3
    assert pl.concat(parts).equals(table.collect())


@pytest.mark.parametrize(
    "other", [[["See Data"]], [["column", "meaning"], *[["x", "a number"], ["y", "a letter"]] * 50]]
)
def test_the_only_sheet_with_the_columns_is_read_whatever_its_size(read, other):
    for needed in [("X>=5", "y"), ("y",)]:
        assert read(workbook(Notes=other, Data=TABLE), "a.xlsx", needed=needed).n_rows == 10


@pytest.mark.parametrize("other", [[["y", "x"], ["b", 1]], [[11, "a", 2]]])
def test_a_second_table_is_never_passed_over(read, other):
    wide = [["x", "y", "z"], *([i, "a", i] for i in range(100))]
    with pytest.raises(InputError, match=r"'May', 'June'. Choose one with --sheet"):
        read(workbook(May=wide, June=other, Notes=[["-"]]), "a.xlsx", needed=("x", "y"))


def test_choosing_a_sheet(read):
    two = workbook(May=TABLE, June=TABLE[:-1])
    with pytest.raises(InputError, match="Did you mean 'June'"):
        read(two, "a.xlsx", sheet="Jun")
    june = read(two, "a.xlsx", sheet="June")
    assert june.n_rows == read(two, sheet="2").n_rows == 9
    with pytest.raises(InputError, match="--sheet"):
        read(two, hints={"sheet": "June"})


def test_an_empty_sheet_is_refused(read):
    with pytest.raises(InputError, match="is empty"):
        read(workbook(Data=[]), "data.xlsx")


def test_a_workbook_past_the_limit_is_refused_before_it_is_unpacked(read):
    file = io.BytesIO(workbook(Data=TABLE))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("xl/large.xml", "")
        archive.getinfo("xl/large.xml").file_size = 2 * 10**9
    with pytest.raises(InputError, match="bytes when unpacked"):
        read(file.getvalue(), "data.xlsx")


def test_a_far_value_is_refused_and_a_far_format_is_not(read):
    with pytest.raises(InputError, match="stray cells"):
        read(workbook(Data=TABLE, stray="x"), "data.xlsx")
    assert read(workbook(Data=TABLE, stray=""), "data.xlsx").n_rows == 10


def test_a_stray_cell_is_refused_by_how_empty_it_leaves_the_sheet(read):
    def with_stray(place):
        return drawn(lambda sheet: sheet.write(place, "x"))

    with pytest.raises(InputError, match="'Data' spreads 23 values over 1,000,000 rows and 48 col"):
        read(with_stray("AV1000000"), "a.xlsx")
    assert read(with_stray("D1000"), "a.xlsx").n_rows == 10
    two = workbook(Data=TABLE, Notes=[["x"]], stray="x")
    assert read(two, "a.xlsx", sheet="Data").n_rows == 10


@pytest.mark.parametrize("error", ["#SPILL!", "#CALC!", "#FIELD!", "#GETTING_DATA", "#N/A"])
def test_any_error_value_is_missing(read, error):
    content = drawn(lambda sheet: sheet.write_formula("A3", "=1<2", None, "#DIV/0!"))
    with (
        zipfile.ZipFile(io.BytesIO(content)) as old,
        zipfile.ZipFile(file := io.BytesIO(), "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"#DIV/0!", error.encode()))
    assert read(file.getvalue(), "a.xlsx").collect()["x"].to_list() == [0, None, *range(2, 10)]


@pytest.mark.parametrize("left", [0, 2])
def test_a_cell_merged_over_rows_belongs_to_each(read, left):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet()
        sheet.merge_range(1, left, 1, left + 2, "Loans by region")
        sheet.merge_range(2, left, 3, left, "region")
        sheet.merge_range(2, left + 1, 2, left + 2, "Amounts")
        sheet.write_row(3, left + 1, ["asked", "lent"])
        sheet.merge_range(4, left, 6, left, "north")
        sheet.merge_range(7, left, 8, left, "south")
        for i in range(5):
            sheet.write_row(4 + i, left + 1, [i, 2 * i])
    table = read(file.getvalue(), "a.xlsx")
    assert table.collect().to_dict(as_series=False) == {
        "region": ["north"] * 3 + ["south"] * 2,
        "asked": [0, 1, 2, 3, 4],
        "lent": [0, 2, 4, 6, 8],
    }
    assert "3 merged cells" in table.notices[0]


def test_a_workbook_that_lost_its_list_of_sheets_is_damaged(read):
    with (
        zipfile.ZipFile(io.BytesIO(workbook(Data=TABLE))) as old,
        zipfile.ZipFile(file := io.BytesIO(), "w") as new,
    ):
        for name in set(old.namelist()) - {"xl/workbook.xml"}:
            new.writestr(name, old.read(name))
    with pytest.raises(InputError, match="damaged"):
        read(file.getvalue(), "a.xlsx")
