"""The library's messages name Python arguments. In the terminal they name the options."""

import re

_PHRASES = {
    "class_weight='balanced'": "--balanced",
    "a selection_rate": "--selection-rate",
    "sensitive_features": "the sensitive attribute",
    "measure `leakage` on held-out rows": "check the probes of invarep frontier --encoder",
    "y_true": "the target",
    "y_pred": "the prediction",
    "y contains": "the target contains",
    "function of X": "function of the features",
    "rows, or change validation_size and test_size": "rows",
    "treat the target as continuous": "pass --target-type continuous",
    "Use FairRegressor": "Pass --target-type continuous",
    "Pass more than 1 sample, with": "Pass rows with",
    "Pass more than 1 sample, from": "Pass rows from",
}
_OPTIONS = {
    "base_score": "--base-score",
    "categorical_features": "--categorical",
    "favorable_label": "--favorable",
    "max_gap": "--max-gap",
    "min_group_size": "--min-group-size",
    "n_components": "--components",
    "random_state": "--seed",
    "selection_rate": "--selection-rate",
    "target_type": "--target-type",
    "tau": "--tau",
}
_MENTION = re.compile(
    r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"[^"]*")(?!\w)"""  # the user's own text, which is left alone
    rf"|(?<![\w/\\.-])(?:(?P<phrase>{'|'.join(_PHRASES)})"
    rf"|(?P<name>{'|'.join(_OPTIONS)}|criterion(?==))(?:=(?:'(?P<word>\w+)'|(?P<sign>(?=\d))))?)"
    r"(?(sign)|(?![\w/\\-]|\.\w))"
)


def option_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_options(message: str) -> str:
    """Respell a message.

    Examples
    --------
    >>> as_options("Raise max_gap=0.02, or lower min_group_size for 'max_gap'.")
    "Raise --max-gap 0.02, or lower --min-group-size for 'max_gap'."
    """
    return _MENTION.sub(_respell, message)


def _respell(match: re.Match[str]) -> str:
    if match["phrase"]:
        phrase = _PHRASES[match["phrase"]]
        opens = match.string[: match.start()][-2:] in ("", ". ")
        return phrase[0].upper() + phrase[1:] if opens else phrase
    if not match["name"]:
        return match[0]
    option = _OPTIONS.get(match["name"], "--criterion")
    return f"{option} {match['word'] or ''}" if "=" in match[0] else option
