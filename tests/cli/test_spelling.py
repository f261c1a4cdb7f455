import ast
import re
from pathlib import Path

import pytest

import invarep
from invarep._errors import Argument, Message
from invarep.cli.options import DECLARED
from invarep.cli.terminal import as_options, printable

SOURCE = Path(invarep.__file__).parent
NOT_THE_COMMANDS = {"paper", "datasets", "torch.py", "tracing.py", "tradeoff.py", "distributed.py"}
NOT_THE_COMMANDS |= {"distributed.py"}
NAMES = {declared.argument for declared in DECLARED.values() if declared.argument}
NAMES |= {"target_type", "categorical_features", "sensitive_features", "y_true", "y_pred"}
PYTHON_NAME = re.compile(rf"(?<![\w-])({'|'.join(n for n in NAMES if '_' in n)}|tau|criterion=)")


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ((Argument("max_gap", 0.02), " is small"), "--max-gap 0.02 is small"),
        (("Use ", Argument("class_weight", "balanced")), "Use --balanced"),
        (("Use ", Argument("criterion", "equalized_odds")), "Use --criterion equalized_odds"),
        (("Lower ", Argument("n_components"), "."), "Lower --components."),
        ((Argument("y_true"), " is constant"), "The target is constant"),
        (("column 'max_gap' in tau.csv stays",), "column 'max_gap' in tau.csv stays"),
    ],
)
def test_arguments_become_options(parts, expected):
    assert as_options(Message(*parts)) == expected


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


def test_only_what_a_terminal_would_act_on_is_spelled_out():
    assert printable("é\x1b[0m\r\x9b\u202e[red]") == r"é\x1b[0m\r\x9b\u202e[red]"
