import pytest

from invarep.cli.terminal import printable
from invarep.cli.wording import as_options


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            "max_gap=0.02 and selection_rate=1 conflict",
            "--max-gap 0.02 and --selection-rate 1 conflict",
        ),
        ("use class_weight='balanced' or a selection_rate.", "use --balanced or --selection-rate."),
        ("use criterion='equalized_odds'.", "use --criterion equalized_odds."),
        ("The target's z. Lower tau, or it's flat.", "The target's z. Lower --tau, or it's flat."),
        ("y_true is constant", "The target is constant"),
    ],
)
def test_arguments_become_options(message, expected):
    assert as_options(message) == expected


@pytest.mark.parametrize(
    "message",
    [
        "Column 'max_gap' and \"it's tau\" stay.",
        "There is no file data/tau or tau.csv in a restaurant.",
        "Lower --tau, or try another criterion.",
    ],
)
def test_other_text_is_left_alone(message):
    assert as_options(message) == message


def test_only_what_a_terminal_would_act_on_is_spelled_out():
    assert printable("é\x1b[0m\r\x9b\u202e[red]") == r"é\x1b[0m\r\x9b\u202e[red]"
