import json
from datetime import date, datetime

import polars as pl
import pytest

from invarep._errors import InputError

JAN_31, FEB_1 = date(2024, 1, 31), date(2024, 2, 1)


def column(*cells, separator=";"):
    return f"x{separator}n\n" + "".join(f'"{cell}"{separator}1\n' for cell in cells)


def values(table):
    return table.collect()["x"].to_list()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "12"], [1234.5, 12.0]),
        (["1.234,5", "1.234"], [1234.5, 1234.0]),
        (["1\u00a0234,5", "1'234"], [1234.5, 1234.0]),
        (["12,34,567", "1,234"], [1234567, 1234]),
        (["$1,200.50", "-$3", "($4)", "5"], [1200.5, -3.0, -4.0, 5.0]),
        (["1.200,50 €", "-3 €"], [1200.5, -3.0]),
        (["7.3%", "100 %"], [0.073, 1.0]),
        (["12 kg", "15 kg"], [12, 15]),
        (["\u22121", "2-", "(3)", "\uff14"], [-1, -2, -3, 4]),
        (["1,5E3", "2,5e-1"], [1500.0, 0.25]),
        (["12.0", "13.0"], [12, 13]),
        (["9007199254740993", "?"], [9007199254740993, None]),
        (["1", "None", "-", "#DIV/0!", "NaN", ""], [1, None, None, None, None, None]),
        (["TRUE", "false", "NA"], [True, False, None]),
        (["31/01/2024", "01/02/2024"], [JAN_31, FEB_1]),
        (["1/31/24", "2/1/24"], [JAN_31, FEB_1]),
        (["01.02.2024", "2024/01/31"], [FEB_1, JAN_31]),
        (["01.31.2024", "02.01.2024"], [JAN_31, FEB_1]),
        (["31JAN2024", "01feb24"], [JAN_31, FEB_1]),
        (
            ["31JAN2024:10:30:00", "31jan2024 24:00"],
            [datetime(2024, 1, 31, 10, 30), datetime(2024, 2, 1)],
        ),
        (["31-Jan-24", "February 1st, 2024"], [JAN_31, FEB_1]),
        (
            ["1/31/2024 12:05 AM", "2024-01-31T10:00:01.5-02:30"],
            [datetime(2024, 1, 31, 0, 5), datetime(2024, 1, 31, 12, 30, 1, 500_000)],
        ),
        (["Male", "male ", "MALE", "Male", "Male."], ["Male"] * 5),
        (["none", "None", "none", "yes", "?"], ["none", "none", "none", "yes", None]),
        (["M", "F", "NA"], ["M", "F", None]),
        (["YES", "NO", "NA"], ["YES", "NO", None]),
        (["US", "DE", "NA"], None),
        (["01234", "98765"], None),
        (["12345678901234567890", "12345678901234567891"], None),
        (["1 year", "2 years"], [1, 2]),
        (["1 month", "2 years"], None),
        (["< 1 year", "1 year", "10+ years"], None),
        (["<=50", ">50"], None),
        (["AA", "Aa", "aa"], None),
        (["x", "X", "x", ""], ["x", "x", "x", None]),
        (["3G", "4G", "11th"], None),
        (["18-25", "26-35", "1.2.10"], None),
        (["0", "1", "2", "3+"] * 4, None),
    ],
    ids=str,
)
def test_cells_are_read_as_meant(read, cells, expected):
    assert repr(values(read(column(*cells)))) == repr(expected or cells)


@pytest.mark.parametrize(
    ("cells", "notice"),
    [
        (["Male"] * 4 + ["MALE", "Female"], "'MALE' as 'Male'"),
        (["a", "?", "?"], "'?' as missing (2 cells)"),
        (["US", "NA"], "'NA' is one"),
        (["1", "007"], "leading zeros"),
        ([*range(30), "30+"], "as its number (1 cell)"),
        ([*range(30), *(f"A/{i}" for i in range(30))], "many words beside numbers"),
        (["5%"], "as fractions"),
        (["$5"], "unit '$'"),
    ],
)
def test_every_change_is_said(read, cells, notice):
    assert notice in " ".join(read(column(*cells)).notices)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "three", "4"], r"'three' \(line 4\) is not a number.*--categorical"),
        ([*range(30), *["refused"] * 9], "'refused'"),
        ([*range(30), *["refused"] * 60], "'refused'"),
        ([*range(30), *["30 or more", "under 5"] * 9], "'30 or more'"),
        ([*range(200), *(f"{i}k" for i in range(30))], "'0k'"),
        ([*(f"2024-01-{day:02}" for day in range(1, 31)), *["ongoing"] * 20], "'ongoing'"),
        ([f"{i} {'kg' if i % 3 else 'lb'}" for i in range(30)], "unit 'lb'"),
        (["1.5", "2,5", "3.5"], r"'2,5' \(line 3\)"),
        (["1.234", "2"], "--decimal"),
        (["1,234", "2"], "--decimal"),
        (["12%", "13", "14"], "unit '%'"),
        (["$1", "€2"], "unit"),
        (["12", "13", "2 million"], "unit 'million'"),
        (["01/02/2024", "03/04/2024"], "--date-order"),
        (["31/01/2024", "01/31/2024", "30/01/2024"], r"'01/31/2024' \(line 3\)"),
        (["2024-01-31", "2024-02-30", "2024-03-01"], "'2024-02-30'"),
    ],
)
def test_what_is_unclear_is_refused_unless_the_column_is_unused_or_text(read, cells, message):
    with pytest.raises(InputError, match=message):
        read(column(*cells))
    assert not read(column(*cells), only=["n"]).notices
    assert values(read(column(*cells), categorical=("x",))) == list(map(str, cells))


def test_options_settle_what_is_unclear(read):
    assert values(read(column("1.234"), decimal=",")) == [1234]
    assert values(read(column("1.234"), decimal=".")) == [1.234]
    assert values(read(column("01/02/2024"), date_order="dmy")) == [FEB_1]
    marked = column("1", "-999", "-999.0", "refused")
    assert values(read(marked, missing=("-999", "refused"))) == [1, None, None, None]
    assert values(read(column("US", "NA"), missing=("NA",))) == ["US", None]


def test_the_rest_of_the_file_settles_what_is_unclear(read):
    assert values(read("x;y\n1.234;2,5\n", only=["x"], hints={"decimal": "."})) == [1234]
    assert values(read("x;y\n01/02/2024;31/01/2024\n")) == [FEB_1]
    assert values(read(column("1,234", separator=","))) == [1234]


def test_hints_serve_only_where_the_new_file_is_unclear(read):
    trained = read("x;day\n2,5;31/01/2024\nx;01/02/2024\n", missing=("x",))
    stored = {
        "hints": json.loads(json.dumps(trained.hints)),
        "kinds": {"x": "number", "day": "date"},
    }
    assert read("x;day\n1.234;01/02/2024\n", **stored).collect().rows() == [(1234.0, FEB_1)]
    assert read("x;day\n1.5;01/31/2024\n", **stored).collect().rows() == [(1.5, JAN_31)]
    assert read("x,day\n1.234,45322\n", **stored).collect().rows() == [(1.234, JAN_31)]
    assert read("x;day\nx;20240131\n", **stored).collect().rows() == [(None, JAN_31)]


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("number", pl.Float64), ("category", pl.String), ("date", pl.Date), ("boolean", pl.Boolean)],
)
def test_a_stored_kind_types_an_empty_column(read, kind, dtype):
    table = read(column("", "?"), kinds={"x": kind})
    assert (table.schema["x"], values(table)) == (dtype, [None, None])


def test_a_stored_kind_overrules_the_cells(read):
    assert values(read(column("1234"), kinds={"x": "category"})) == ["1234"]
    assert values(read(column("007"), kinds={"x": "number"})) == [7.0]
    assert values(read(column("1", "no"), kinds={"x": "boolean"})) == [True, False]
    with pytest.raises(InputError, match="'abc'"):
        read(column("abc"), kinds={"x": "number"})


def test_known_levels_take_in_other_spellings(read):
    levels = {"x": ["Male", "01234", "3", "NA"]}
    table = read(column("MALE", "1234", "3.0", "NA", "new"), kinds={"x": "category"}, levels=levels)
    assert values(table) == ["Male", "01234", "3", "NA", "new"]


def test_stored_names_find_their_columns(read):
    table = read("AGE ,b\n1,2\n", kinds={"Age": "number"}, only=["Age"])
    assert table.schema == {"Age": pl.Float64}
    assert table.notices == ("Read column 'AGE' as 'Age'.",)
    with pytest.raises(InputError, match=r"no column 'incom'\. Did you mean 'income'"):
        read("income,b\n1,2\n", only=["incom"])


def test_infinity_is_named_with_its_line(read):
    with pytest.raises(InputError, match=r"'-inf' \(line 3\) is not a number"):
        read(column("1.5", "-inf", "2", "3"))
    assert values(read(column("1.5", "-inf"), missing=("-inf",))) == [1.5, None]


def test_points_are_decimals_only_if_every_number_has_one(read):
    assert values(read(column("1.234", "2.500", separator="\t"))) == [1.234, 2.5]
    with pytest.raises(InputError, match="--decimal"):
        read(column("950", "1.200", separator="\t"))


def test_top_coded_numbers_keep_their_order_and_their_side_of_a_cutoff(read):
    x = read(column("<18", *range(18, 90), ">89", "95+", "≥99")).collect()["x"]
    assert x.round(6).to_list() == [18, *range(18, 90), 89, 95, 99]
    assert x.is_sorted()
    assert ((x < 18).sum(), (x > 89).sum(), (x >= 99).sum()) == (1, 3, 1)
    assert values(read(column(">89"), kinds={"x": "number"})) == [x[-3]]


def with_short_years(ages):
    years = [date.today().year - age for age in ages]
    return years, column(*(f"6/30/{year % 100:02}" for year in years))


@pytest.mark.parametrize(
    "ages",
    [range(18, 85), range(97), range(20, 105), range(4), range(-6, 3), [25, 45, 80]],
    ids=["adults", "patients", "with centenarians", "recent", "due soon", "few"],
)
def test_two_digit_years_get_their_century_from_the_whole_column(read, ages):
    years, text = with_short_years(ages)
    table = read(text)
    assert [day.year for day in values(table)] == years
    for age, year in ((ages[0], years[0]), (ages[-1], years[-1])):
        (alone,) = values(read(with_short_years([age])[1], hints=table.hints))
        assert alone.year == year


@pytest.mark.parametrize(
    "ages",
    [range(65, 90), range(-30, 1), range(104), [*range(20, 70), 98]],
    ids=["retired", "mortgages", "over a century", "one far out"],
)
def test_a_century_in_doubt_is_refused(read, ages):
    with pytest.raises(InputError, match="either century"):
        read(with_short_years(ages)[1])


def test_a_models_years_settle_the_century_and_an_older_model_reads_as_it_did(read):
    hints = read(column("1931-05-01", "1950-01-01")).hints
    assert values(read(column("1/20/40"), hints=hints)) == [date(1940, 1, 20)]
    assert values(read(column("1/20/40"), hints={"separator": ";"})) == [date(2040, 1, 20)]


def test_declared_categories_stay_as_written(read):
    cells = ["Bb", "BB", "bb", "Rh+", "1.0", "1"]
    assert values(read(column(*cells), categorical=("x",))) == cells
    assert len(set(values(read(column(*cells))))) < len(cells)


def test_no_notice_quotes_what_one_person_has(read):
    rows = ["Ann Lee;00417;13/02/71", "ANN LEE;00981;01/02/85", "Bo;00555;03/04/99"]
    notices = " ".join(read("\n".join(["name;id;born", *rows])).notices)
    assert all(repr(name) in notices for name in ("name", "id", "born"))
    assert not any(cell in notices for row in rows for cell in row.split(";"))


def test_a_file_of_over_a_thousand_columns_is_read_whole(read):
    numbers = [list(range(start, start + 2_500)) for start in range(3)]
    lines = [[f"x{place}" for place in range(2_500)], *numbers]
    frame = read("\n".join(",".join(map(str, line)) for line in lines)).collect()
    assert frame.columns == lines[0]
    assert frame.to_numpy().tolist() == numbers
