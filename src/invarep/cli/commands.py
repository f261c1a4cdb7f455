"""The subcommands. Each imports what it needs when called, so that --help is quick."""

from pathlib import Path

from invarep.cli import options
from invarep.cli.options import Columns, Features, File, Measures, Model

DEMO_FILE = "demo-loans.csv"


def demo(out: options.FolderOut = Path("invarep-demo")) -> None:
    """Trace the frontier of a generated table of loans, beside a scorecard."""
    from invarep.cli import actions

    actions.write_demo_table(out / DEMO_FILE)
    columns = Columns(target=["outcome"], sensitive=["community"], favorable="repaid")
    compare = ["current_score>=0.5"]
    frontier(out / DEMO_FILE, out, columns, Features(), Measures(), Model(), File(), compare)


def frontier(
    data: options.Data,
    out: options.FolderOut,
    columns: Columns,
    features: Features,
    measures: Measures,
    model: Model,
    file: File,
    compare: options.Compare = None,
    true_means: options.TrueMeans = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Show what each gap between groups costs, and write a report."""
    from invarep.cli import actions
    from invarep.cli.request import Request

    others = {"compare": compare or (), "true_means": true_means, "scheduler": scheduler}
    actions.frontier(Request(data, (columns, features, measures, model, file), others), out)


def fit(
    data: options.Data,
    out: options.ModelOut,
    columns: Columns,
    features: Features,
    measures: Measures,
    model: Model,
    file: File,
    scheduler: options.Scheduler = None,
) -> None:
    """Fit a predictor within a gap, or an encoder, on all rows and save it."""
    from invarep.cli import actions
    from invarep.cli.request import Request

    groups = columns, features, measures, model, file
    actions.fit(Request(data, groups, {"scheduler": scheduler}), out)


def predict(
    model: options.ModelIn,
    data: options.Data,
    out: options.TableOut,
    file: File,
    keep: options.Keep = None,
    scores: options.Scores = False,
    scheduler: options.Scheduler = None,
) -> None:
    """Write a saved predictor's prediction for each row."""
    from invarep.cli import actions
    from invarep.cli.request import Request

    request = Request(data, (file,), {"scheduler": scheduler})
    actions.apply(model, request, out, encodes=False, keep=keep or (), scores=scores)


def transform(
    model: options.ModelIn,
    data: options.Data,
    out: options.TableOut,
    file: File,
    keep: options.Keep = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Write a saved encoder's columns z0, z1, ... for each row."""
    from invarep.cli import actions
    from invarep.cli.request import Request

    request = Request(data, (file,), {"scheduler": scheduler})
    actions.apply(model, request, out, encodes=True, keep=keep or (), scores=False)


def audit(
    data: options.Data,
    out: options.FolderOut,
    columns: Columns,
    prediction: options.Prediction,
    measures: Measures,
    file: File,
    true_means: options.TrueMeans = None,
) -> None:
    """Measure anyone's predictions by group, and write a report."""
    from invarep.cli import actions
    from invarep.cli.request import Request

    others = {"prediction": prediction, "true_means": true_means}
    actions.audit(Request(data, (columns, measures, file), others), out)
