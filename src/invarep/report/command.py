"""The command that fits a point of a frontier."""

import shlex

from invarep.report.context import Context


def fit_command(context: Context, dial: str, setting: float, rate: float | None = None) -> str:
    """The command that fits this setting, at another selection rate if one is given."""
    argv = list(context.fit_command)
    if rate is not None:
        if "--selection-rate" in argv:
            place = argv.index("--selection-rate")
            del argv[place : place + 2]
        argv = [word for word in argv if not word.startswith("--selection-rate=")]
        argv += ["--selection-rate", f"{rate:g}"]
    return shlex.join([*argv, "--" + dial.replace("_", "-"), f"{setting:.10g}"])
