"""The files of `evaluate --table`."""

import csv

import pytest

import satzoo
from satzoo.reports.contents import Evaluation
from satzoo.reports.tables import write_score_tables
from satzoo.utils.errors import InputError

NAME = "=a|<b>_&%\\c\n"
EVALUATION = Evaluation(
    {
        "detection": {
            NAME: {"my_gan": {"value": 0.123456, "low": 0.1, "high": 0.2, "unseen": True}, "bias": -0.5},
            "b": {"[x]": [1.0, 2.0]},
        }
    },
    ["See $HOME."],
)


def format_table(path):
    write_score_tables(path, EVALUATION, overwrite=False)
    return path.read_text()


def test_csv_has_full_precision_and_no_formula(tmp_path):
    name = "'=a|<b>_&%\\c\\n"
    assert list(csv.reader(format_table(tmp_path / "scores.CSV").splitlines())) == [
        ["table", "column", "row", "value", "low", "high", "unseen"],
        ["detection", name, "my_gan", "0.123456", "0.1", "0.2", "True"],
        ["detection", name, "bias", "-0.5", "", "", ""],
        ["detection", "b", "[x]_1", "1.0", "", "", ""],
        ["detection", "b", "[x]_2", "2.0", "", "", ""],
    ]


def test_markdown_escapes_markup(tmp_path):
    assert format_table(tmp_path / "scores.md").splitlines() == [
        "## detection",
        "",
        r"|  | =a\|\<b\>\_\&%\\c\\n | b |",
        "| --- | --- | --- |",
        r"| my_gan | 0.123 (0.1 to 0.2) \* | - |",
        "| bias | -0.5 | - |",
        r"| \[x\] | - | 1.00 2.00 |",
        "",
        r"Note: See \$HOME.",
    ]


def test_latex_escapes_markup(tmp_path):
    lines = format_table(tmp_path / "scores.tex").splitlines()
    assert lines[3] == r"\begin{tabular}{lrr}"
    assert (
        lines[5]
        == r" & =a\textbar{}\textless{}b\textgreater{}\_\&\%\textbackslash{}c\textbackslash{}n & b \\"
    )
    assert lines[7] == r"my\_gan & 0.123 (0.1 to 0.2) {*} & - \\"
    assert lines[9] == r"{[}x{]} & - & 1.00 2.00 \\"
    assert lines[-1] == r"See \$HOME."


@pytest.mark.parametrize(("name", "message"), [("scores.xlsx", r"\.csv, \.md"), ("old.csv", "--overwrite")])
def test_unusable_table_path_raises_before_evaluation(tmp_path, name, message):
    (tmp_path / "old.csv").touch()
    with pytest.raises(InputError, match=message):
        satzoo.evaluate("no_such_model", "no_such_data", table=tmp_path / name)
