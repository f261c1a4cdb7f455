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
    as_published: Annotated[
        bool,
        typer.Option(
            "--as-published",
            help="Only the paper's curves, with its 500 epochs, exact kernel and every positive "
            "eigenvalue. On Adult it takes 7 GB, and hours without --settings.",
        ),
    ] = False,
    seeds: Annotated[
        int | None, typer.Option(metavar="N", help="How many seeds to run: 5, or 2 with --quick.")
    ] = None,
    epochs: Annotated[
        int | None,
        typer.Option(metavar="N", help="Epochs of an encoder, and the most for a head."),
    ] = None,
    tau: Annotated[
        list[float] | None,
        typer.Option(
            metavar="WEIGHT",
            help="A value of tau, at least 0 and below 1. Repeat it to make the grid.",
        ),
    ] = None,
    settings: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Skip the searches, and take the settings that this run chose."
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
        as_published=as_published,
        seeds=seeds,
        epochs=epochs,
        taus=tau or None,
        settings=settings,
        device=device,
        folder=data,
        progress=lambda message: typer.echo(message, err=True),
    )
    for verdict in results.verdicts:
        typer.echo(verdict)
    typer.echo(f"The steps took {results.cpu_seconds / 60:.1f} minutes of CPU time.")
    typer.echo(f"Wrote results.json, points.csv, summary.csv and four figures to {out}")
