"""CSV and JSON Lines give the values that were written, or a refusal that names the cause."""

import contextlib
import csv
import io
import json
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import rlcore
from rlcore.data.reading import json_lines, json_values, records
from rlcore.data.reading.logs import Logs


def opened(name, body):
    Path(name).write_bytes(body.encode() if isinstance(body, str) else body)
    return Logs([name])


def read(name, body, columns=None):
    logs = opened(name, body)
    columns = logs.names if columns is None else columns
    batches = list(logs.batches(logs.types(columns)))
    assert sum(map(len, batches)) == logs.rows
    return {name: [cell for batch in batches for cell in batch[name].to_pylist()] for name in columns}


@pytest.fixture(params=["whole", "cut up"])
def blocks(request, monkeypatch):
    """Small files reach the seams between blocks only where blocks are small."""
    if request.param == "cut up":
        monkeypatch.setattr(records, "_BLOCK_CHARACTERS", 20)
        monkeypatch.setattr(json_lines, "_BLOCK_CHARACTERS", 100)
        monkeypatch.setattr(json_values, "_PIECE_CELLS", 4)


CELLS = [
    st.integers(-(2**63), 2**63 - 1),
    st.floats(allow_nan=False, allow_infinity=False).filter(lambda number: f"{number:.3f}" != str(number)),
    st.booleans(),
    st.text(" ,;|\t\n\"'\\{[é😀1", max_size=6).map(lambda text: f"w{text}w"),
    st.lists(st.integers(0, 999), max_size=3),
]


@st.composite
def tables(draw):
    rows, kinds = draw(st.integers(1, 8)), draw(st.lists(st.sampled_from(CELLS), min_size=1, max_size=4))
    columns = (draw(st.lists(st.none() | kind, min_size=rows, max_size=rows)) for kind in kinds)
    return {"id": list(range(rows))} | {f"column {at}": column for at, column in enumerate(columns)}


@st.composite
def as_csv(draw, table):
    separator, text = draw(st.sampled_from(",;\t|")), io.StringIO()
    quoting, ending = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])), draw(st.sampled_from(["\n", "\r\n"]))
    mark = draw(st.sampled_from(".,")) if separator == ";" else "."
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=ending)
    writer.writerow(table)
    for row in zip(*table.values(), strict=True):
        writer.writerow(str(cell).replace(".", mark) if isinstance(cell, float) else cell for cell in row)
    return "logs.csv", text.getvalue().encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))


@st.composite
def as_json(draw, table):
    rows = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    escaped, ending = draw(st.booleans()), draw(st.sampled_from(["\n", "\r\n", "\n\n"]))
    lines = ending.join(json.dumps(row, ensure_ascii=escaped) for row in rows)
    return "logs.jsonl", draw(st.sampled_from([lines, json.dumps(rows, indent=1)])).encode()


@pytest.mark.parametrize("written", [as_csv, as_json])
@given(table=tables(), data=st.data())
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_a_table_reads_back_the_same(blocks, written, table, data):
    assert read(*data.draw(written(table))) == table


DAMAGE = st.binary(max_size=3) | st.sampled_from([b'"', b"\n", b",", b"{", b"]", b"\\ud83d", b"[" * 2000, b"9" * 5000])


@pytest.mark.slow
@pytest.mark.parametrize("written", [as_csv, as_json])
@given(table=tables(), data=st.data())
def test_damaged_bytes_are_read_or_refused(written, table, data):
    name, body = data.draw(written(table))
    for _ in range(data.draw(st.integers(1, 3))):
        start, lost = data.draw(st.integers(0, len(body))), data.draw(st.sampled_from([0, 1, 5, len(body)]))
        body = body[:start] + data.draw(DAMAGE) + body[start + lost :]
    with contextlib.suppress(rlcore.Error):
        read(name, body)


def notes(separator, special):
    return f"x{separator}note\n" + "".join(f"{at}{separator}{special.get(at, 'ok')}\n" for at in range(200))


@pytest.mark.parametrize("separator", [",", "\t", ", "])
@pytest.mark.parametrize("places", [[0], [150], [150, 170], [199]])
def test_a_stray_quote_is_refused_by_its_line(blocks, separator, places):
    with pytest.raises(rlcore.DataError, match=f"line {places[0] + 2}: the quote that opens"):
        read("logs.csv", notes(separator, dict.fromkeys(places, '"great')))


def test_quotes_that_lose_no_row_are_accepted(caplog):
    cells = read("logs.csv", notes(",", {0: '5" wide', 1: '"big" deal', 2: '"two\nlines"'}))["note"]
    assert cells == ['5" wide', "big deal", "two\nlines", *["ok"] * 197]
    assert not caplog.text


def test_stray_quotes_that_pair_up_are_pointed_out(caplog):
    read("logs.csv", notes("\t", {150: '"great', 170: 'about 5"'}))
    assert "line 152: a quoted cell spans lines that look like rows" in caplog.text


def test_a_cell_longer_than_a_block():
    assert read("logs.csv", notes(",", {150: "z" * 9_000_000}), ["x"]) == {"x": list(range(200))}


@pytest.mark.parametrize(
    ("text", "amount"),
    [
        ("r;p\n1.250;0,5", 1250),
        ("r;p\n1.250;0.5", 1.25),
        ("r;p\n1,250;1", 1.25),
        ("r;p\n1 250;1", 1250),
        ("r,p\n1.250,1", 1.25),
        ("r\tp\n1,250\t0.5", 1250),
        ("r\tp\n1,250\t0,5", 1.25),
    ],
)
def test_a_files_other_columns_settle_its_decimal_mark(text, amount):
    assert read("logs.csv", text, ["r"]) == {"r": [amount]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("r;p\n1.250;1", "decimals or thousands"),
        ("r;p\n1,250;0.5", "decimals or thousands"),
        ('r,p\n1.250,"0,5"', "decimals or thousands"),
        ("0.1,2,-1\n0.3,1,-1\n", "no header row"),
        ("1,mail,0\n2,call,1\n3,mail,1\n", "no header row"),
        ("5.0e-01 1.0e+00 0.0e+00\n7.0e-01 0.0e+00 1.0e+00\n", "no header row"),
        ("# made by hand, in May\n0.5 1 0\n0.7 0 1\n", "no header row"),
        ("x a r\n0.5 u 0\n0.7 v w 1\n0.9 u 1\n", "line 3: the header has 3 cells, but this row has 4"),
        ("id a r\n1 No mail 0\n2 Mens mail 1\n", "Quote any cell that holds ' '"),
        ('"id" "at" "r"\n"a" 2026-01-01 10:00:00 0\n"b" 2026-01-02 10:00:00 1\n', "Quote any cell that holds ' '"),
        ("x,a,r\nkg,,EUR\n1,u,1\n2,v,0\n3,u,1\n", "row of units"),
        ("id,a,r\n1,u,1\n2,v,0\nTotal,,1\n", "row of totals"),
        ("x,a,r\n1,u,1\n2,v,0\n3,u,v,1\n4,u,1\n", "line 4: the header has 3 cells, but this row has 4"),
    ],
)
def test_a_refusal_names_the_cause(text, cause):
    with pytest.raises(rlcore.DataError, match=cause):
        read("logs.csv", text)


@pytest.mark.parametrize(
    "text", ["0,1,2\n0,1,0.5\n1,0,0.7\n", "2025,2026\n0.5,1\n0.7,2\n", "plan,x,y\nTotal,1,2\nbasic,2,3\nTotal,,3\n"]
)
def test_what_only_resembles_such_a_file_is_read(text):
    assert opened("logs.csv", text).rows == text.count("\n") - 1


@pytest.mark.parametrize(
    "text",
    [
        "x a r\r\n0.5 mail 1\r\nNA call 0\r\n",
        '"x" "a" "r"\n0.5 "mail" 1\nNA "call" 0\n',
        '"x" "a" "r"\n"1" 0.5 "mail" 1\n"7" NA "call" 0\n',
        '"x" "a" "r"\n"Ann Lee" 0,5 "mail" 1\n"Bo, Jr" NA "call" 0\n',
        '"" "x" "a" "r"\n"1" 0.5 "mail" 1\n"2" NA "call" 0\n',
        "x a r\n1 0.5 mail 1\n2 NA call 0\n",
        "# made by hand, in May\n# x a r\n5.0e-01 mail 1\nnan call 0\n",
        "# made by hand\n\n    x     a  r \n  0.5  mail  1 \n\n  nan  call  0 \n",
    ],
)
def test_cells_separated_by_spaces(blocks, text):
    assert read("logs.txt", text) == {"x": [0.5, None], "a": ["mail", "call"], "r": [1, 0]}


def test_quoted_cells_between_spaces():
    text = '"my note" "r"\n"1" "a,  b" 1\n"2" "5\\" wide" 0\n"3" "" 1\n'
    assert read("logs.txt", text) == {"my note": ["a,  b", '5" wide', None], "r": [1, 0, 1]}


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("net weight\n5 kg\n7 kg\n", ["net weight"]),
        ("name in full\nAnn B Lee\nBo C Day\n", ["name in full"]),
        ('Export of offers\n"x", "a", "r"\n1, 2, 3\n4, 5, 6\n', ["x", "a", "r"]),
        ("plan 1 name,r\nplan 2 b,1\nplan 3 c,0\n", ["plan 1 name", "r"]),
    ],
)
def test_other_spaces_separate_nothing(text, names):
    assert opened("logs.csv", text).names == names


def test_values_that_arrow_cannot_hold():
    assert read("a.csv", "id\n-9223372036854775809\n") == {"id": ["-9223372036854775809"]}
    assert read("b.jsonl", f'{{"x": 1.5}}\n{{"x": {10**400}}}') == {"x": [1.5, float("inf")]}
    assert read("c.jsonl", r'{"x": "\ud83d \ud83d\ude00 \\ud83d \ude00"}') == {"x": [r"\ud83d 😀 \ud83d \ude00"]}


def test_deep_json_is_refused_only_where_it_must_be():
    line = '{{"x": 1, "junk": {}{}}}'.format
    assert read("logs.jsonl", line("[" * 100, "]" * 100), ["x"]) == {"x": [1]}
    for depth in (100, 500, 200_000):
        with pytest.raises(rlcore.DataError, match="nested"):
            read("logs.jsonl", line("[" * depth, "]" * depth))


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("logs.jsonl", "", '{{"x": {0}, "seen": {{"item{0}": 1}}}}\n'),
        ("logs.csv", "x;seen\n", '{0};{{"item{0}": 1}}\n'),
    ],
)
def test_objects_keyed_by_id_do_not_take_rows_times_keys(name, header, line, monkeypatch):
    sizes, read_json = [], pa.json.read_json

    def measured(*arguments):
        table = read_json(*arguments)
        sizes.append(table.get_total_buffer_size())
        return table

    monkeypatch.setattr(pa.json, "read_json", measured)
    logs = opened(name, header + "".join(map(line.format, range(5000))))
    assert "different keys" in logs.unreadable(logs.names)["seen"]
    assert sum(map(len, logs.batches(logs.types(["x"])))) == 5000
    assert max(sizes) < 2**25  # all at once, they take 200 MB


@pytest.mark.parametrize("cell", [r'"[\"a\",\"b\"]"', r'"say \"hi\" now"', r'"5\""'])
@pytest.mark.parametrize("separator", [",", "\t"])
def test_sparks_backslash_before_a_quote_is_named(cell, separator):
    body = "\n".join(separator.join(row) for row in [("x", "text"), ("1", "plain"), *[("2", cell)] * 5])
    with pytest.raises(rlcore.DataError, match="line 3: .*backslash.*Spark"):
        read("logs.csv", body)


def test_a_backslash_before_a_quote_in_valid_csv_is_only_a_backslash():
    texts = ["C:\\", json.dumps({"said": 'a "b", c'}), "ends,\\"]
    body = io.StringIO()
    csv.writer(body, quoting=csv.QUOTE_ALL).writerows([["x", "text"], *enumerate(texts)])
    assert read("logs.csv", body.getvalue())["text"] == texts


@pytest.mark.parametrize(
    ("name", "start", "message"),
    [
        ("logs.xlsx", b"PK\x03\x04", "spreadsheet.*save the sheet with the logs as CSV"),
        ("logs.ODS", b"PK\x03\x04", "spreadsheet"),
        ("logs.csv", b"\xd0\xcf\x11\xe0", "spreadsheet"),
        ("logs.csv", b"PK\x03\x04", "ZIP archive, or a spreadsheet"),
        ("logs.feather", b"ARROW1\0\0", "Feather file.*Parquet"),
    ],
)
def test_a_binary_table_is_named_with_how_to_save_it(name, start, message, caplog):
    with pytest.raises(rlcore.DataError, match=message):
        read(name, start + bytes(range(256)))
    assert "Windows-1252" not in caplog.text
