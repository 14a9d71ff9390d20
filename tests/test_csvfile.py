import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trustlab import csvfile
from trustlab.csvfile import as_text, from_text, read_table
from trustlab.errors import InputError

CLEAN = "name,value\nRémy,1203.5\nb,-2.25\nc,7\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / "t.csv")

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.replace(",", ", ").replace("-", "−"),
        CLEAN.replace("\n", ",\n") + ",,\n  \n",
        f"```csv\n{CLEAN}```\n",
        f"Scores; March,\n\n{CLEAN}",
        "sep=;\nName ;VALUE\nRémy;1203,5\nb;-2,25\nc;7",
        "name;value\nRémy;1.203,5\nb;-2,25\nc;7",
        "name;value\nRémy;1\u00a0203,5\nb;-2,25\nc;7",
        'name,value\n"Rémy","1,203.5"\nb,-225%\nc,7E0',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, content):
    table = read(content)
    assert table.texts(table.find("name")) == ["Rémy", "b", "c"]
    assert table.numbers(table.find("value")) == [1203.5, -2.25, 7]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        (CLEAN.encode("cp1252"), "line 2: the encoding is not UTF-8"),
        (b"PK\x03\x04", "workbook"),
        ('a,b\nx,"1,234"\ny,5\n', "line 2: '1,234' in column 'b' could have decimals or thousands"),
        ("a;b\nx;1.234\ny;980\n", "decimals or thousands"),
        ("a;b\nx;1,5\ny;2.5\n", "line 3: '2.5' in column 'b' has another decimal mark"),
        ("a,b\nx,1\ny,2,5\nz,3\n", "line 3: 3 cells"),
        ("a,b\nx,1,5\ny,2,5\nz,3,5\n", "line 2: 3 cells"),
        ("a,b\nx,1\ny,about 2\n", "line 3: 'about 2' in column 'b' is not a number"),
        ('a,b\nx,1\n"y,2\nz,3\n', "line 3: .*quotation mark"),
        ("a,b,B\nx,1,2\n", "two columns"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        table = read(content)
        table.numbers(table.find("b"))


def test_blanks_and_spreadsheet_errors_are_nan(read):
    *missing, infinite = read("a,b\n1,\n2,n/a\n3,#DIV/0!\n4,NaN\n5,-inf\n").numbers(1)
    assert all(map(math.isnan, missing)) and infinite == -math.inf


def test_a_file_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(csvfile, "MOST_BYTES", 10)
    with pytest.raises(InputError, match="at most"):
        read(CLEAN)


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("'=+-@ \t\ra1", max_size=5))
def test_a_written_cell_is_no_formula_and_reads_back(cell):
    assert not as_text(cell).lstrip(" ").startswith(("=", "+", "-", "@"))
    assert from_text(as_text(cell)) == cell
