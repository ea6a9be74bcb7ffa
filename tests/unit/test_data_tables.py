"""CSV as spreadsheets and loggers save it."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support.models import Net
from support.samples import load, refusal
from support.tables import csv_files

import edgegen

VALUES = [[1.5, -2, 1234.25], [0.125, 5e-7, 6]]
PLAIN = "1.5,-2,1234.25\n0.125,5e-07,6\n"
HEADED = "temp °C,flow,load\n" + PLAIN
GERMAN = HEADED.replace(",", ";").replace(".", ",")


def table(folder, content):
    (folder / "a.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / "a.csv"


def assert_holds(samples, values=VALUES):
    np.testing.assert_array_equal(samples.inputs[0][:, 0], np.float32(values))


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.strip(),
        HEADED,
        GERMAN,
        "sep=;\n" + GERMAN,
        "Pump test; run 3, May 2024\n\n" + HEADED,
        "Pump test,,\n,,\n" + HEADED + ",,\n,,\n",
        "# temp flow load\n" + PLAIN.replace(",", " "),
        HEADED.replace("\n", "\r\n\r\n"),
        HEADED.replace("\n", "\r"),
        "a,b,c\n-,bar,kg\n" + PLAIN,
        HEADED.replace("\n", ",\n"),
        HEADED.replace(",", " , "),
        HEADED.replace(",", ";"),
        PLAIN.replace(",", "   "),
        GERMAN.replace(";", "\t"),
        GERMAN.replace("1234", "1.234"),
        GERMAN.replace("1234", "1\u202f234").replace("-2", "\u22122"),
        HEADED.replace("1234.25", '"1,234.25"'),
        '"1,5",-2,"1234,25"\n"0,125",5E-07,6\n',
        'a,"b\n(l/s)",c\n' + PLAIN,
        "a,b,c\n1.5,-2,1234.25\na,b,c\n0.125,5e-07,6\n",
        *(PLAIN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        GERMAN.encode("cp1252"),
        GERMAN.replace("1234", "1\xa0234").encode("cp1252"),
        HEADED.replace("1234", "1\u2019234").encode("cp1252"),
        HEADED.replace("1234", "1\u2019234").replace("load", "záťaž").encode("cp1250"),
        ("温度、℃,流量,荷重\n" + PLAIN).encode("shift_jis"),
        PLAIN + "\x1a",
        HEADED.replace(",", "\t").encode("utf-16"),
    ],
)
def test_dialects_give_the_same_values(tmp_path, content):
    samples = load(table(tmp_path, content), (1, 3))
    assert_holds(samples)
    assert not samples.notes


@pytest.mark.parametrize(
    ("content", "change"),
    [
        ("0,1,2\n" + PLAIN, "taken for a header"),
        (",0,1,2\n0,1.5,-2,1234.25\n1,0.125,5e-07,6\n", "column 1 was left out"),
        ("Time,a,b,c\n0,1.5,-2,1234.25\n1,0.125,5e-07,6\n", "('Time') was left out"),
        ("12:00,1.5,-2,1234.25,on\n12:01,0.125,5e-07,6,off\n", "column 5 was left out"),
        ("a,b,label\n" + PLAIN, "('label') was taken for one of the model's values"),
        ("date,a,b,target\n1 May,1.5,-2,1234.25\n2 May,0.125,5e-07,6\n", "('target') was taken for one of"),
        ("Rate,100\n" + HEADED, "line 1 was taken for a heading"),
    ],
)
def test_what_is_left_out_is_told(tmp_path, content, change):
    samples = load(table(tmp_path, content), (1, 3))
    assert_holds(samples)
    assert change in " ".join(samples.notes)


@given(file=csv_files())
def test_any_table_in_any_dialect_gives_its_values(tmp_path_factory, file):
    path = table(tmp_path_factory.mktemp("table"), file.content())
    assert_holds(load(path, (1, file.width)), file.values)


@given(file=csv_files(), spoilt=st.sampled_from(["", "NaN", "#DIV/0!", "12%", "n/a"]), data=st.data())
def test_a_cell_that_is_no_number_is_refused_wherever_it_is(tmp_path_factory, file, spoilt, data):
    assume(file.width >= 3 and len(file.rows) >= 2)  # or else the cell may pass for a heading
    row = data.draw(st.sampled_from(file.rows))
    row[data.draw(st.integers(0, file.width - 1))] = spoilt
    message = refusal(table(tmp_path_factory.mktemp("table"), file.content()), (1, file.width))
    assert f"'{spoilt}' on line" in message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_headings_with_accents_find_their_inputs_in_a_tiny_file(tmp_path, encoding):
    path = table(tmp_path, "°C,µé\n1,2\n".encode(encoding))
    assert [x.item() for x in load(path, {"µé": (1, 1), "°C": (1, 1)}).inputs] == [2, 1]


def test_a_label_column(tmp_path):
    samples = load(table(tmp_path, "Label,x,y,z\n7,1.5,-2,1234.25\n3,0.125,5e-07,6\n"), (1, 3))
    assert_holds(samples)
    assert samples.labels.tolist() == [7, 3]


@pytest.mark.parametrize("title", ["", "Rate,100,Hz\n"])
def test_a_value_may_be_headed_target_beside_a_column_of_class_names(tmp_path, title):
    samples = load(table(tmp_path, title + "x,target,z,label\n1.5,-2,1234.25,hot\n0.125,5e-07,6,cold\n"), (1, 3))
    assert_holds(samples)
    assert samples.labels.tolist() == ["hot", "cold"]


def test_semicolons_imply_decimal_commas(tmp_path):
    assert_holds(load(table(tmp_path, "1,234;2;TRUE\n"), (1, 3)), [[1.234, 2, 1]])


def test_columns_go_to_inputs_by_name_or_else_in_order(tmp_path):
    shapes = {"a": (1, 1), "b": (1, 1)}
    assert [x.item() for x in load(table(tmp_path, "b,a\n1,2\n"), shapes).inputs] == [2, 1]
    renamed = load(table(tmp_path, "b,p (hPa)\n1,2\n"), {"p__hPa_": (1, 1), "b": (1, 1)})
    assert [x.item() for x in renamed.inputs] == [2, 1]
    samples = load(table(tmp_path, "3,2\n"), shapes)
    assert [x.item() for x in samples.inputs] == [3, 2]
    assert "in the order 'a', 'b'" in samples.notes[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1.234;2;3\n", "'1.234' on line 1, column 1"),
        ("1,234\t2\t3\n", "decimal mark"),
        ("1,5;2;3\n1.5;2;3\n", "'1.5' on line 2"),
        ("1,5,2,5,3,5\n", "semicolons"),
        ("1,2\n", "2 columns, but a sample of 'x' has 3 values"),
        ("1.5,2,3,4\n", "Remove the other columns"),
        (PLAIN + "1,2,3,4\n", "'4' on line 3, column 4"),
        (PLAIN + "1,,3\n", "line 3, column 2, which is a missing value"),
        (PLAIN + "1,2\n", "line 3, column 3, which is a missing value"),
        ("1.5x,2,3\n" + PLAIN, "'1.5x' on line 1"),
        ("nan,nan,nan\n" + PLAIN, "'nan' on line 1"),
        ("#DIV/0!,2,3\n" + PLAIN, "'#DIV/0!' on line 1"),
        ("1,2,3%\n4,5,6%\n", "'3%' on line 1"),
        ("a,1,2,3\nb,1,2,3\nTotal,2,4,6\n", "summary"),
        ("a,b,c\n1,,3\n", "line 2, column 2, which is a missing value"),
        ("a,b,c\n", "no numbers"),
        ("id,a,b,c\n0,1,2,3\n1,4,5,6\nEnd of log\n", "'End of log' on line 4, column 1, in a row with no numbers"),
        ("1,2,1e39\n", "infinity"),
        (b"1,2,3\n\0\0\0\x004,5,6\n", "binary"),
    ],
)
def test_doubt_is_refused_with_its_cause(tmp_path, content, cause):
    assert cause in refusal(table(tmp_path, content), (1, 3))


def test_one_very_wide_row_among_many_costs_no_more_than_its_cells(tmp_path):
    content = "1," * 50_000 + "\n" + "1,2,3\n" * 50_000
    assert "line 1, column 4, where most rows have nothing" in refusal(table(tmp_path, content), (1, 3))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("a,b,c\n1,2,3\n", "c,a,b\n3,1,2\n"),
        ("p (hPa),b,c\n1,2,3\n", "id,C,extra,p_hpa,b\n7,3,9,1,2\n"),
        ("x,y,x\n1,2,3\n", "y,x,x\n2,1,3\n"),
        ("a,b,c\n1,2,3\n", "1,2,3\n"),
    ],
)
def test_columns_go_by_the_headings_of_the_first_file(tmp_path, first, second):
    (tmp_path / "1.csv").write_text(first)
    (tmp_path / "2.csv").write_text(second)
    assert_holds(load(tmp_path, (1, 3)), [[1, 2, 3]] * 2)
    assert_holds(load(tmp_path / "2.csv", (1, 3), calibration=load(tmp_path / "1.csv", (1, 3))), [[1, 2, 3]])


@pytest.mark.parametrize("header", ["a,d,c", "x,y,z", "a,c", "a,b,b,c"])
def test_a_file_that_lacks_a_heading_of_the_calibration_is_refused(tmp_path, header):
    calibration = load(table(tmp_path, "a,b,c\n1,2,3\n"), (1, 3))
    path = table(tmp_path, header + "\n" + ",".join("1" * len(header.split(","))))
    assert "'b'" in refusal(path, (1, 3), calibration=calibration).partition("Its headings")[0]


def test_the_data_of_a_run_goes_by_the_headings_of_the_calibration(tmp_path):
    net = Net()
    network = edgegen.compile(
        net.model(net.Neg(net.input(1, 3), outputs=["y"])),
        calibration=table(tmp_path, "a,b,c\n" + "1,2,3\n3,1,2\n" * 8),
    )
    np.testing.assert_array_equal(network.run(table(tmp_path, "c,b,a\n3,2,1\n"))["y"], [[-1, -2, -3]])


def test_a_header_with_a_blank_wins_over_a_row_of_units(tmp_path):
    samples = load(table(tmp_path, "a,,c,label\ng,g,g,id\n1,2,3,0\n4,5,6,1\n"), (1, 3))
    assert samples.labels.tolist() == [0, 1]
