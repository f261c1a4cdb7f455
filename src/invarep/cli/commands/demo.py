"""`invarep demo`: the frontier of a generated table."""

from pathlib import Path

from invarep.cli.commands import frontier
from invarep.cli.options import Options
from invarep.cli.outputs import check_file
from invarep.cli.terminal import Terminal
from invarep.datasets import make_lending
from invarep.io import write_table

OPTIONS = Options(
    target=["outcome"], sensitive=["community"], favorable="repaid", compare=["current_score>=0.5"]
)


def run(out: Path, _: Options, terminal: Terminal) -> None:
    data = out / "demo-loans.csv"
    check_file(data)
    write_table(make_lending().frame, data)
    frontier.run(data, out, OPTIONS, terminal)
