"""The library's messages name Python arguments. In the terminal they name the options."""

from invarep._errors import Parameter, is_number, spelled
from invarep.cli.declaration import flag_of
from invarep.cli.options import DECLARED

_OPTIONS = {name: name for name in DECLARED} | {
    declared.argument: name for name, declared in DECLARED.items() if declared.argument
}
_OTHERS = {
    "InvariantEncoder": "--encoder",
    "X": "the features",
    "categorical_features": "--categorical",
    "control_features": "--within",
    "monotonic_cst": "--increasing or --decreasing",
    "sample_weight": "--weight",
    "scores": "--score",
    "sensitive_type='probabilities'": "--sensitive-probabilities",
    "subjects": "--subject",
    "test_rows": "--test",
    "sensitive_features": "the sensitive attribute",
    "y": "the target",
    "y_pred": "the prediction",
    "y_true": "the target",
}


def as_options(message: str) -> str:
    """Respell the parameters of a message. Its plain text, and so the user's own, is left alone.

    Examples
    --------
    >>> from invarep._errors import Message
    >>> as_options(Message("Raise ", Parameter("max_gap", 0.02), " for 'max_gap'."))
    "Raise --max-gap 0.02 for 'max_gap'."
    """
    text = spelled(message, _spell)
    return text if text[:1] == message[:1] else text[0].upper() + text[1:]


def _spell(parameter: Parameter) -> str:
    if other := _OTHERS.get(str(parameter)):
        return other
    name, value = _OPTIONS.get(parameter.name), parameter.value
    if name and (value is None or value == DECLARED[name].means):
        return flag_of(name)
    if name and DECLARED[name].metavar:
        return f"{flag_of(name)} {format(value, 'g') if is_number(value) else value}"
    return str(parameter)  # no option does this
