import ast
import re
from pathlib import Path

import pytest

import invarep
from invarep.cli.options import DECLARED

SOURCE = Path(invarep.__file__).parent
NOT_THE_COMMANDS = {"paper", "datasets.py", "torch", "tracing.py", "tradeoff.py", "distributed.py"}
NAMES = {declared.argument for declared in DECLARED.values() if declared.argument}
NAMES |= {"target_type", "categorical_features", "sensitive_features", "y_true", "y_pred"}
PYTHON_NAME = re.compile(rf"(?<![\w-])({'|'.join(n for n in NAMES if '_' in n)}|tau|criterion=)")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--max-gap 2", "Error: --max-gap cannot be 2.0"),
        ("--criterion equalized_odds --eraser --seed -1", "Error: --seed cannot be"),
        ("--target outcome --features max_gap", "no column 'max_gap'"),
    ],
)
def test_arguments_become_options_and_the_users_words_stay(command, data, options, expected):
    line = f"fit loans.csv --sensitive community --out model {options}"
    assert expected in command(line, status=2).err


def unspelled(code):
    """Python's names in the plain text of messages, where the command cannot respell them."""

    def texts(node):
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Argument":
            return
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
        if not isinstance(node, ast.FormattedValue):
            for child in ast.iter_child_nodes(node):
                yield from texts(child)

    for node in ast.walk(ast.parse(code)):
        name = getattr(getattr(node, "func", None), "id", "")
        if name in ("InputError", "warn", "Message", "Limit"):
            yield from filter(PYTHON_NAME.search, texts(node))


def test_no_message_names_a_python_argument_in_plain_text():
    paths = (p for p in SOURCE.rglob("*.py") if not NOT_THE_COMMANDS & set(p.parts[-2:]))
    assert not [(path.name, text) for path in paths for text in unspelled(path.read_bytes())]
    assert list(unspelled('warn(f"Raise max_gap={x}.")'))
    assert not list(unspelled('warn("Raise ", Argument("max_gap"), f" from {max_gap}.")'))


def test_only_what_a_terminal_would_act_on_is_spelled_out(command):
    said = command("fit --sensitive s --out model", "é\x1b[0m\r\x9b\u202e[red]", status=2).err
    assert r"é\x1b[0m\r\x9b\u202e[red]" in said
