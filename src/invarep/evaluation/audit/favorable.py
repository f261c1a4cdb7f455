"""Which class is the good one, where nobody has said."""

import re
from collections.abc import Sequence

from invarep._typing import Label

BAD_OUTCOME = re.compile(
    r"(?<![a-z])(reject|den[iy]|declin|refus|default|delinq|charged?.?off|fail|fraud|recid|bad|flag"
    r"|unsuccess|unqualif|ineligib)"
)
NEGATION = re.compile(r"(?<![a-z])(no[nt]?|never)(?![a-z])|!=|<")


def sounds_bad(name: str) -> bool:
    return bool(BAD_OUTCOME.search(name.lower()) and not NEGATION.search(name.lower()))


def presumed_favorable(decisions: Sequence[Label]) -> Label:
    """The last that does not sound like a refusal, such as "Declined" or "Not hired", if any."""

    def is_refusal(name: str) -> bool:
        return bool(BAD_OUTCOME.search(name)) != bool(NEGATION.search(name))

    welcome = [label for label in decisions if not is_refusal(str(label).lower())]
    return (welcome or decisions)[-1]
