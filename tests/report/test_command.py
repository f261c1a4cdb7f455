import os
import subprocess

import pytest

from invarep.report.tables import command_line

WORDS = ["age>=62", "a b", "it's", "$HOME", "`id`", "a,b", 'say "x"', "100%", "*", "", "é;|&"]


@pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")
def test_a_shell_reads_each_word_as_it_was():
    line = command_line(["printf", r"%s\n", *WORDS])
    printed = subprocess.run(["sh", "-c", line], capture_output=True, check=True).stdout
    assert printed.decode().splitlines() == WORDS


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        (r"..\data\loans.csv", r"..\data\loans.csv"),
        (r"C:\My Data\loans.csv", r'"C:\My Data\loans.csv"'),
        ("age>=62", '"age>=62"'),  # cmd knows no single quotes, and would redirect
        ("a,b", '"a,b"'),  # PowerShell would make a list
        ("it's", '"it\'s"'),
        ("", '""'),
        ("it's $5", "'it''s $5'"),  # PowerShell would expand it between double quotes
    ],
)
def test_words_for_windows(word, quoted):
    assert command_line([word], windows=True) == quoted
