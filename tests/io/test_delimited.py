import bz2
import csv
import gzip
import io
import pickle
from datetime import date
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from invarep._errors import InputError
from invarep.io import KEPT, ReadOptions
from tests.io.tables import open_table, read_header

CLEAN = "name,age,score\nJosé,31,0.5\nAnn,45,1.25\nBo,27,-2.5\nAnn,52,0.75\n"
BODY = CLEAN.split("\n", 1)[1]
NAMES = ("name", "age", "score")
ROWS = [("José", 31, 0.5), ("Ann", 45, 1.25), ("Bo", 27, -2.5), ("Ann", 52, 0.75)]

SAVED = {
    "semicolons": (CLEAN.replace(",", ";").replace(".", ","), None),
    "tabs": (CLEAN.replace(",", "\t"), None),
    "pipes": (CLEAN.replace(",", "|"), None),
    "spaces": (CLEAN.replace(",", "   "), None),
    "padded": (CLEAN.replace(",", " , "), None),
    "padded quotes": (CLEAN.replace(",31", ', "31" '), None),
    "crlf": (CLEAN.replace("\n", "\r\n"), None),
    "cr": (CLEAN.replace("\n", "\r"), None),
    "no last line end": (CLEAN.rstrip(), None),
    "blank end": (CLEAN + "\n,,\n \n", None),
    "empty last column": (CLEAN.replace("\n", ",\n"), None),
    "empty last cells": ("name,age,score\n" + BODY.replace("\n", ",\n"), None),
    "empty first column": ("," + CLEAN.replace("\n", "\n,")[:-1], None),
    "sep line": ("sep=;\n" + CLEAN.replace(",", ";"), None),
    "bom": (CLEAN.encode("utf-8-sig"), None),
    "utf-16": (CLEAN.encode("utf-16"), None),
    "utf-16 without mark": (CLEAN.encode("utf-16-be"), None),
    "decomposed accent": (CLEAN.replace("é", "e\u0301"), None),
    "gzip": (gzip.compress(CLEAN.encode()), None),
    "cp1252": (CLEAN.encode("cp1252"), "Windows-1252"),
    "title": ("Loans, by name\n\n" + CLEAN, "above the table"),
    "padded title": ("Loans,,\nExported,2024-01-31,\n,,\n" + CLEAN, "2 lines above"),
    "comment": ("# a, b, c, d, e\n" + CLEAN, "above the table"),
    "group names": ("Person,Person,Result\n" + CLEAN, "above the table"),
    "units": ("name,age,score\n,years,points\n" + BODY, "units in line 2"),
    "dashes for units": ("name,age,score\n,-,-\n" + BODY, "units in line 2"),
    "blank row": (CLEAN.replace("Bo", "\nBo"), "1 line left blank, from line 4"),
    "repeated header": (CLEAN.replace("Bo", "name,age,score\nBo"), "1 line with the header again"),
    "total": (CLEAN + "Total,155,0\n", "1 line below the table, from line 6"),
    "footnote": (CLEAN + "\nMade by the loans office\nin March\n", "2 lines below the table"),
    "subtotal": (CLEAN.replace("Bo", "Subtotal,76,1.75\nBo"), "1 line with a total, from line 4"),
    "joined with marks": (
        ("\ufeff" + CLEAN.replace("Bo", '\ufeff"name","age","score"\nBo')).encode(),
        "the header again",
    ),
    "code fence": ("```csv\n" + CLEAN + "```\n", "below the table"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_equals_the_clean_one(read, way):
    content, notice = SAVED[way]
    table = read(content, "data.txt")
    assert tuple(table.schema) == NAMES
    assert table.collect().rows() == ROWS
    said = " ".join(table.notices)
    assert notice in said if notice else not said
    assert not any(word in said for word in ("Loans", "Person", "years", "Total", "office"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("a,b\n", "no rows"),
        (CLEAN + "Cy,3\n", "Line 6 .* 2 cells"),
        (CLEAN + "Cy\n", "Line 6 .* 1 cell"),
        (CLEAN.replace("Bo", "Bo,Jr"), "Line 4 .* 4 cells"),
        (CLEAN.replace("Bo", '"Bo'), "Line 4 opens a quote"),
        ('a,b\n1,"x\n2,y\n3,"z\n4,w\n', "Line 2 opens a quote"),
        (BODY, "no header.*--names"),
        ("0,1\n0.5,0.3\n0.2,0.7\n", "--header-row 1 if those are the names"),
        ("F,red\nM,blue\nF,blue\nM,red\n", "no header"),
        (gzip.compress(CLEAN.encode())[:-12], "cut short"),
        (bytes(range(256)) * 4, "none of the formats"),
        (b"PK\x03\x04 and no more", "damaged"),
        (b"\xd0\xcf\x11\xe0", "xlsx without a password"),
        ("a," * 20_000 + "a\n", "20,001 columns"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_broken_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    "content",
    [
        '{"a": 1, "b": "x"}\n{"a": 2, "b": "y"}\n',
        gzip.compress(b'{"a": 1, "b": 2}\n'),
        '[\n {"a": 1, "b": 2}\n]',
        "<html><table><tr><td>1,2</td></tr>",
        bz2.compress(CLEAN.encode()),
        pickle.dumps(ROWS),
        pl.DataFrame(ROWS, orient="row").write_ipc(None).getvalue(),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_another_format_is_refused_with_those_that_are_read(read, content):
    with pytest.raises(InputError, match="none of the formats that are read: CSV"):
        read(content)


@pytest.mark.parametrize("header", ["[id],[name]", "{a},b", "%,@", "<5,>5"])
def test_odd_names_are_no_other_format(read, header):
    assert read(f"{header}\nx,y\nu,v\n").collect().columns == header.split(",")


@pytest.mark.parametrize("name", ["data.txt", "data.csv"])
@pytest.mark.parametrize("separator", [" ", "\t", ","])
@pytest.mark.parametrize("row_names", [("1", "2", "3"), ("7", "2", "40"), ("a b", "c", "d")])
def test_what_r_writes(read, name, separator, row_names):
    rows = ['"Bo, Jr"|1.5', '"Ann Lee"|NA', '"Cy, Sr"|3']
    lines = ['"who"|"x"', *(f'"{key}"|{row}' for key, row in zip(row_names, rows, strict=True))]
    frame = read("\n".join(lines).replace("|", separator) + "\n", name).collect()
    assert frame.drop("index").rows() == [("Bo, Jr", 1.5), ("Ann Lee", None), ("Cy, Sr", 3)]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("a b\n4 1 x\n9 2 y\n", [(1, "x"), (2, "y")]),
        ("a\tb\nTP53\t1\tx\nMYC\t2\ty\n", [(1, "x"), (2, "y")]),
        ("a,b\n1,5,x\n2,7,y\n", [(5, "x"), (7, "y")]),
        ('"a" "b"\n"7" 1 "x"\n', [(1, "x")]),
        ('"a"\n"1" 5\n"2" 7\n', [(5,), (7,)]),
        ('"a" "b"\n"1" "a \\"big\\" loan" 2\n"2" "z" 3\n', [('a "big" loan', 2), ("z", 3)]),
    ],
    ids=["unquoted", "tabs", "commas", "one row", "one column", "escaped quotes"],
)
def test_other_ways_in_which_r_writes(read, content, rows):
    assert read(content, "a.txt").collect().drop("index").rows() == rows


def test_what_only_resembles_row_names(read):
    titled = read("Exported by\tAnn\n\nname\tage\tscore\nBo\t27\t1\nCy\t31\t2\n")
    assert tuple(titled.schema) == NAMES
    with pytest.raises(InputError, match=r"Line 2 .* 3 cells"):
        read("rate,n\n4,5,10\n7,25,20\n")


def test_text_that_begins_like_compressed_data(read, small_batches):
    assert read("f,n\n" + "x^2,1\n" * 50).collect().rows() == [("x^2", 1)] * 50


def test_a_foreign_byte_past_what_the_encoding_is_told_from_is_refused(read, monkeypatch):
    monkeypatch.setattr("invarep.io.delimited._ENCODING_BYTES", 10)
    assert read(CLEAN).collect().rows() == ROWS
    with pytest.raises(InputError, match="--encoding"):
        read(CLEAN.encode("cp1252"))


def test_a_mistyped_path_gets_a_suggestion(tmp_path):
    (tmp_path / "loans.csv").write_text(CLEAN)
    with pytest.raises(InputError, match=r"Did you mean 'loans\.csv'"):
        open_table(tmp_path / "loan.csv")


def test_an_encoding_is_obeyed_and_remembered(read):
    content = "a,b\nЩи,1\n".encode("cp1251")
    first = read(content, encoding="cp1251")
    assert read(content, hints=first.hints).collect().row(0) == ("Щи", 1)
    assert read("a,b\nЩи,1\n", hints=first.hints).collect().row(0) == ("Щи", 1)
    with pytest.raises(InputError, match="not text in the encoding"):
        read(content, encoding="utf-8")


def test_names(read):
    assert read("|1x3 note\n" + BODY, names=NAMES).collect().rows() == ROWS
    assert read(CLEAN, names=NAMES).collect().rows() == ROWS
    assert read(CLEAN, names=("a", "b", "c"), header_row=1).collect().columns == ["a", "b", "c"]
    with pytest.raises(InputError, match="looks like a header"):
        read(CLEAN, names=("a", "b", "c"))
    with pytest.raises(InputError, match="2 names, but line 1 has 3"):
        read(BODY, names=("a", "b"))


def test_names_serve_again_unless_the_new_file_has_a_header(read):
    hints = read(BODY, names=NAMES).hints
    assert read("Bo,27,-2.5\n", hints=hints).collect().to_dicts() == [
        {"name": "Bo", "age": 27, "score": -2.5}
    ]
    assert read("score,age,name\n-2.5,27,Bo\n", hints=hints).collect()["name"].to_list() == ["Bo"]


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("Exported by,Ann\n\na,b,c\nx,y,z\nu,v,w\n", ["a", "b", "c"]),
        (",a\n0,x\n1,y\n", ["index", "a"]),
        ('"a","b"\n"1",5,"x"\n"2",7,"y"\n', ["index", "a", "b"]),
        ("0,1,2\n5,3,1\n2,7,4\n", ["0", "1", "2"]),
        ("city,2023,2024\nRome,5,3\nOslo,2,7\n", ["city", "2023", "2024"]),
        ("a,a,b,a,a_2\n1,1,2,3,4\n", ["a", "b", "a_3", "a_2"]),
        ("*,^a$,b\n1,2,3\n", ["* ", "^a$ ", "b"]),
        ("line,fields\n7,8\n", ["line", "fields"]),
    ],
)
def test_column_names(read, tmp_path, content, names):
    assert (
        read(content).collect().columns == names == list(read_header(tmp_path / "data.csv").names)
    )


def test_a_sparse_first_row_of_a_headerless_file_is_no_title(read):
    assert read(",31,\n" + BODY, names=NAMES).collect().rows() == [(None, 31, None), *ROWS]


def test_a_very_long_cell(read):
    assert len(read("a,b\n" + "x" * 200_000 + ",1\n").collect()["a"][0]) == 200_000


def test_one_column_keeps_its_blank_cells(read):
    assert read('x\n1\n\n""\n4\n\n').collect()["x"].to_list() == [1, None, None, 4]
    assert read("x\n1,5\n2\n").collect()["x"].to_list() == [1.5, 2]
    assert read("x\nNew York\nOld Town\n").collect()["x"].to_list() == ["New York", "Old Town"]


def test_rows_that_resemble_a_footer_or_units_are_kept(read):
    assert read("cover,n\nTotal,1\nPart,2\nTotal,3\n").n_rows == 3
    assert read(CLEAN + "Cy,,\n").n_rows == 5
    assert read("name,age,score\nCy,?,\n" + BODY).n_rows == 5


def test_batches_and_parts_agree_and_types_come_from_the_whole_file(read, small_batches):
    lines = [f'{i},"two\nlines {i}",00{i % 3}\n' for i in range(60)] + ["0.5,last,001\n"]
    text = "x,note,code\n" + "".join(lines) + "\n" * 200 + "Total,,\n"
    for content in (
        text,
        text.replace("\n", "\r\n").encode("utf-16"),
        gzip.compress(text.encode()),
    ):
        table = pickle.loads(pickle.dumps(read(content)))
        batches = list(table.batches())
        assert len(batches) > 10
        assert {batch["x"].dtype for batch in batches} == {pl.Float64}
        assert table.collect()["x"].to_list() == [*range(60), 0.5]
        parts = [pickle.loads(pickle.dumps(part))() for part in reversed(table.parts())]
        assert pl.concat(parts[::-1]).equals(table.collect())
    with pytest.raises(InputError, match=r"'oops' \(line 122\)"):
        read(text.replace("0.5", "oops"))


def test_kept_columns_need_not_be_in_use(read):
    frame = read("id,x\n007,1\nNA,2\nab,3\nAB,4\n,5\n", only=["x"]).aligned(["id"]).collect()
    assert frame[KEPT + "id"].to_list() == ["007", "NA", "ab", "AB", None]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_is_no_text_in_a_named_encoding(read, encoding):
    quoted = CLEAN.replace("name", '"name"').replace("José", '"José"')
    for text, names in ((quoted, None), (quoted.split("\n", 1)[1], NAMES)):
        frame = read(("\ufeff" + text).encode(encoding), encoding=encoding, names=names).collect()
        assert (tuple(frame.columns), frame.rows()) == (NAMES, ROWS)


def with_totals(total, above=False):
    """Three teams of twelve, each with a row that `total` makes of its name and its pay."""
    lines = ["team;who;pay"]
    for team in "abc":
        pay = [1000.5 + 7 * i + ord(team) for i in range(12)]
        rows = [f"{team};p{i};{amount}" for i, amount in enumerate(pay)]
        summed = total.format(team=team, pay=sum(pay), mean=sum(pay) / 12)
        lines += [summed, *rows] if above else [*rows, summed]
    return "\n".join(lines).replace(".", ",") + "\n"


@pytest.mark.parametrize(
    ("total", "above"),
    [
        ("{team} Total;;{pay}", False),
        ("{team};SUB-TOTAL;{pay}", False),
        ("{team};Summe {team};{pay:.0f}", False),
        ("{team};Total;{pay}", True),
        ("{team} Average;;{mean}", False),
        ("{team};Total;{mean:.1f}", True),
        ("{team} Count;12;", False),
        ("{team};Total;{pay}\n{team};Mean;{mean}\n{team};Count;12", False),
    ],
)
def test_subtotals_are_no_rows(read, small_batches, total, above):
    table = read(with_totals(total, above))
    assert table.n_rows == 36
    assert table.collect()["pay"].max() < 2000
    assert pl.concat(part() for part in table.parts()).equals(table.collect())


def test_a_total_that_adds_nothing_up_is_a_row(read):
    assert read(with_totals("{team};Total loss;90000")).n_rows == 39


@pytest.mark.parametrize("n", [12, 40, 2000])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_rating_of_average_is_data(read, n, is_sorted):
    for seed in range(5):
        score = np.random.default_rng(seed).normal(50, 10, n).round()
        frame = pl.DataFrame({"score": score, "year": 2024, "hired": (score > 55).astype(int)})
        rating = np.array(["Poor", "Average", "Good"])[np.searchsorted([45, 55], score)]
        frame = frame.with_columns(rating=rating).sort("rating" if is_sorted else "year")
        assert read(frame.write_csv()).n_rows == n


@pytest.mark.parametrize(
    "footer",
    [
        ";;{sum}",
        ";;\n;;{sum}\n\nSource: payroll",
        "Mean;;1011\nMedian;;1011\nMin;;1000\nMax;;1023\nStd. dev;;7",
    ],
)
def test_figures_on_the_whole_table_are_no_rows(read, small_batches, footer):
    pay = np.arange(24) + 1000.25
    text = "team;who;pay\n" + "".join(f"a;p{i};{amount}\n" for i, amount in enumerate(pay))
    table = read(text + footer.format(sum=pay.sum()))
    assert table.collect()["pay"].to_list() == list(pay)
    for last in (";;99999", "Max;p;1023"):
        assert read(text + last).n_rows == 25


def test_a_first_row_of_missing_markers_is_no_row_of_units(read):
    text = "a,b,c\nExempt,Exempt,Exempt\n" + "1,2,3\n4,5,6\n" * 3
    table = read(text, missing=("Exempt",))
    assert table.collect().row(0) == read(text, hints=table.hints).collect().row(0) == (None,) * 3


def test_zero_needs_no_unit(read):
    assert read("x,y\n0,a\n5%,b\n0.0,c\n0%,d\n").collect()["x"].to_list() == [0, 0.05, 0, 0]
    with pytest.raises(InputError, match="has the unit"):
        read("x,y\n0,a\n5%,b\n3,c\n")


ROW = st.tuples(
    st.text("abé,;|\t\"' \n", max_size=6).map(lambda text: f"<{text}>"),
    st.none() | st.integers(-(10**15), 10**15),
    st.none() | st.floats(allow_nan=False, allow_infinity=False),
    st.none() | st.dates(date(1900, 1, 1), date(2100, 1, 1)),
)


@settings(max_examples=60)
@given(
    rows=st.lists(ROW, max_size=8, unique_by=lambda row: "".join(row[0].split())),
    separator=st.sampled_from(",;\t|"),
    mark=st.sampled_from(".,"),
    dates=st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    missing=st.sampled_from(["", "?", "NA"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    chunk=st.sampled_from([30, 10_000]),
)
def test_tables_round_trip_through_the_dialects(
    tmp_path_factory, rows, separator, mark, dates, line_end, encoding, missing, quoting, chunk
):
    rows = [*rows, ("last", 1, 0.25, date(2024, 1, 31))]  # settles the mark and the order
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator="\n")
    writer.writerow(["text", "whole", "real", "day"])
    for word, whole, real, day in rows:
        real = None if real is None else repr(real).replace(".", mark)
        cells = (word, whole, real, day and day.strftime(dates))
        writer.writerow(missing if cell is None else cell for cell in cells)
    path = tmp_path_factory.mktemp("dialect") / "data.csv"
    path.write_bytes(text.getvalue().replace("\n", line_end).encode(encoding))
    with patch.multiple("invarep.io.delimited", CHUNK_CHARS=chunk, COLUMN_CHARS=1):
        assert open_table(path).collect().rows() == rows


@pytest.mark.parametrize("name", ["law_data", "communities_crime", "german_data_credit"])
def test_published_files_equal_a_plain_reading(data_dir, name):
    path = data_dir / f"{name}.csv"
    plain = pl.read_csv(path, infer_schema_length=None)
    plain = plain.with_columns(pl.col(pl.String).str.strip_chars())
    assert open_table(path).collect().rows() == plain.rows()


def test_adult(data_dir):
    options = ReadOptions(names=(*"abcdefghijklmn", "income"))
    train = open_table(data_dir / "adult.data", options)
    test = open_table(
        data_dir / "adult.test", hints=train.hints, levels={"income": ["<=50K", ">50K"]}
    )
    both = pl.concat([train.collect(), test.collect()])
    assert (both.height, both.drop_nulls().height, both["income"].n_unique()) == (48_842, 45_222, 2)


@pytest.mark.parametrize("separator", ["tab", "TAB", "\t", r"\t", r"\x09"])
def test_a_separator_may_be_spelled_out(read, separator):
    assert read(CLEAN.replace(",", "\t"), separator=separator).collect().rows() == ROWS


@pytest.mark.parametrize("given", [{"separator": "||"}, {"encoding": "klingon"}, {"header_row": 0}])
def test_an_option_that_cannot_be_used_is_refused(read, given):
    with pytest.raises(InputError, match="cannot be"):
        read(CLEAN, **given)


def test_a_last_chunk_may_hold_only_a_byte_order_mark(read, small_batches):
    assert read("a,b\n" + "1,2\n" * 17 + "\ufeff").collect().rows() == [(1, 2)] * 17
