"""The library's messages name Python arguments. In the terminal they name the options."""

from invarep._errors import Parameter, is_number, spelled
from invarep.cli.declaration import flag_of
from invarep.cli.options import DECLARED

_OPTIONS = {name: name for name in DECLARED} | {
    declared.argument: name for name, declared in DECLARED.items() if declared.argument
}
_OTHERS = {
    "X": "the features",
    "categorical_features": "--categorical",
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
    if parameter.name not in _OPTIONS:
        return _OTHERS.get(parameter.name, str(parameter))
    name, value = _OPTIONS[parameter.name], parameter.value
    if value is None or not DECLARED[name].metavar:
        return flag_of(name)
    return f"{flag_of(name)} {format(value, 'g') if is_number(value) else value}"
