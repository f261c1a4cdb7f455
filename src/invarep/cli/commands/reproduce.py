"""`invarep reproduce`: the paper's experiments."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Experiment(StrEnum):
    synthetic = "synthetic"
    adult = "adult"


def reproduce(
    experiment: Annotated[Experiment, typer.Argument(help="Which experiment to run.")],
    out: Annotated[
        Path,
        typer.Option(
            metavar="DIR", help="Folder for the results. Give it again to resume a killed run."
        ),
    ],
    quick: Annotated[
        bool, typer.Option("--quick", help="Fewer seeds, epochs and values of tau; smaller grids.")
    ] = False,
    seeds: Annotated[
        int | None, typer.Option(metavar="N", help="How many seeds to run: 5, or 2 with --quick.")
    ] = None,
    epochs: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Epochs of ARL, and the most for a head. The paper has 500."
        ),
    ] = None,
    tau: Annotated[
        list[float] | None,
        typer.Option(
            metavar="WEIGHT",
            help="A value of tau, at least 0 and below 1. Repeat it to make the grid.",
        ),
    ] = None,
    device: Annotated[
        str, typer.Option(metavar="NAME", help="The PyTorch device, such as cuda.")
    ] = "cpu",
    data: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Folder with adult.data and adult.test. By default INVAREP_DATA, or a download.",
        ),
    ] = None,
) -> None:
    """Run one of the paper's experiments, and write its tables and figures."""
    from invarep.paper.experiment import run_experiment

    results = run_experiment(
        experiment.value,
        out,
        quick=quick,
        seeds=seeds,
        epochs=epochs,
        taus=tau or None,
        device=device,
        folder=data,
        progress=lambda message: typer.echo(message, err=True),
    )
    for finding in (*results.dominances, *results.spreads):
        typer.echo(finding)
    typer.echo(f"The steps took {results.cpu_seconds / 60:.1f} minutes of CPU time.")
    typer.echo(f"Wrote results.json, points.csv, summary.csv and three figures to {out}")
