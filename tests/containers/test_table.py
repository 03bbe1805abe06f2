import numpy as np
import pytest

from episodio import DataError
from episodio.containers.table import read_table

SAVED = {
    "plain": "t,angle,note\n0,1.5,up\n1,-0.25,down\n",
    "semicolons": "t;angle;note\r\n0;1,5;up\r\n1;-0,25;down\r\n",
    "tabs": "t\tangle\tnote\n0\t1,5\tup\n1\t-0,25\tdown",
    "quoted commas": '"t","angle","note"\n0,"1,5",up\n1,"-0,25",down\n',
    "title": "Run 3, left arm\n\nt;angle;note\n0;1,5;up\n1;-0,25;down\n",
    "padded title": "Log,,\nTake,3,\n,,\nt,angle,note\n0,1.5,up\n,,\n1,-0.25,down\n,,\n",
    "stated": "sep=|\nt|angle|note\n0|1.5|up\n1|-0.25|down\n",
    "spaces": "t, angle, note,\r0, 1.5, up ,\r1, \u22120.25, down,\r",
    "comment": "# saved by a script\n# t,angle,note\n0,1.5,up\n1,-2.5e-1,down\n",
}


def table_of(tmp_path, text, encoding="utf-8", **options):
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    return read_table(tmp_path / "a.csv", **options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("saved", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, saved, encoding):
    table = table_of(tmp_path, SAVED[saved], encoding)
    assert table.names == ["t", "angle", "note"]
    assert [table.values(name).tolist() for name in table.names] == [[0, 1], [1.5, -0.25], ["up", "down"]]
    assert table.values("T").dtype == np.int64


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("1.5 2\n3 4\n", {"0": [1.5, 3], "1": [2, 4]}),
        ("# x y\n1.5 2\n3 4\n", {"x": [1.5, 3], "y": [2, 4]}),
        ("1.5,2\n3,4\n", {"0": [1.5, 3], "1": [2, 4]}),
        (",0,1\n0,5,6\n1,7,8\n", {"index": [0, 1], "0": [5, 7], "1": [6, 8]}),
        ("x\n1,5\n2\n3,25\n", {"x": [1.5, 2, 3.25]}),
        ("x;y\n1.234,5;2\n1,234;3\n", {"x": [1234.5, 1.234], "y": [2, 3]}),
        ('x,y\n"1,234.5",2\n"1,234",3\n', {"x": [1234.5, 1234], "y": [2, 3]}),
        ("name,ok\na,TRUE\nb,false\n", {"name": ["a", "b"], "ok": [True, False]}),
        ("episode,task\n", {"episode": [], "task": []}),
    ],
)
def test_other_shapes(tmp_path, text, columns):
    table = table_of(tmp_path, text)
    assert {name: table.values(name).tolist() for name in table.names} == columns


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x\ty\n1,234\t1\n", "line 2.*decimal comma or thousands"),
        ("x;y\n1.234;1,5\n", "line 2.*among decimal commas"),
        ("x,y\n1,2\n,3\n4,5\n", "line 3.*is empty"),
        ("x,y\n1,2\n2,2\n1_0,3\n", "line 4.*not a number"),
        ("x,y\n1,2\n3,4\n1,2,3\n", "line 4.*3 cells"),
        ('x,y\n1,2\n1,"a\n2,b\n', "line 3.*never closed"),
        ("a,b\n1,2\n", "no column 'x'. It has: a, b"),
        ("x,x\n1,2\n", "several columns"),
        ("\n", "empty"),
    ],
)
def test_what_is_unclear_is_refused_by_line(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        table_of(tmp_path, text).numbers("x")


@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("# t x\n0.0 1\n# 0.1 99\n0.1 2\n", [1, 2]),
        ("# t x\n#0.0 99\n0.0 1\n  # the arm slipped here\n0.1 2\n0.2 3\n0.3 4\n", [1, 2, 3, 4]),
        ("t,x\n0.0,1\n#0.1,99\n# slipped, twice, here\n0.1,2\n", [1, 2]),
        ("t,x\n0:01.5,1\n# 0:02,99\n0:02.5,2\n", [1, 2]),
        ("t,x\n0.0,1\n#N/A,2\n#DIV/0!,3\n####,4\n0.1,5\n", [1, 2, 3, 4, 5]),
        ("take,x\n#1,1\n#2,2\n", [1, 2]),
        ("colour,x\nred,1\n#00ff00,2\n", [1, 2]),
    ],
)
def test_a_commented_row_is_no_value(tmp_path, text, x):
    assert table_of(tmp_path, text).numbers("x").tolist() == x


def test_a_spreadsheets_error_is_no_comment(tmp_path):
    assert not table_of(tmp_path, "a,x\n1,1\n#N/A,2\n").may_hold_comments
    with pytest.raises(DataError, match=r"line 3.*not a number"):
        table_of(tmp_path, "x\n1\n#N/A\n2\n").numbers("x")


def test_times_are_exact(tmp_path):
    text = "t;x\n1700000000,123456789;a\n1:05,25;b\n1970-01-01T01:00:02.000000001+01:00;c\n"
    assert table_of(tmp_path, text).nanoseconds("t").tolist() == [1700000000123456789, 65_250_000_000, 2_000_000_001]


def test_only_text_that_is_used_needs_to_be_utf8(tmp_path):
    table = table_of(tmp_path, "x,note\n1,5°\n", "cp1252")
    assert table.numbers("x").tolist() == [1]
    with pytest.raises(DataError, match="UTF-8"):
        table.text("note")


def test_expected_names_find_the_header(tmp_path):
    assert table_of(tmp_path, "by,me\nStart,End\na,b\n", expected=["start", "end"]).text("end") == ["b"]


def test_names_with_commas_above_decimal_points_are_a_header(tmp_path):
    table = table_of(tmp_path, '"0,0","0,1"\n0.25,0.5\n0.75,1\n')
    assert (table.names, table.numbers("0,1").tolist()) == (["0,0", "0,1"], [0.5, 1])
    assert table_of(tmp_path, '"0,5","0,1"\n"0,25",1\n').numbers("0").tolist() == [0.5, 0.25]
