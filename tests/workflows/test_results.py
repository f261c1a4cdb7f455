import numpy as np
import pytest

from invarep import audit
from invarep.datasets import make_lending
from invarep.evaluation.trials import audited_point
from invarep.metrics import dep
from invarep.tables.files import ReadOptions
from invarep.tables.roles import Choices
from invarep.workflows.passes import Work
from invarep.workflows.problem import Problem
from invarep.workflows.recipe import Recipe
from invarep.workflows.results import dependence


@pytest.mark.parametrize("target", ["outcome", "age"])
def test_dependence_from_the_group_table_is_the_papers(tmp_path, target):
    frame = make_lending(500).frame
    frame.write_parquet(tmp_path / "loans.parquet")
    choices = Choices(target=[target], sensitive=["district"], features=["annual_income"])
    quiet = Work(lambda *_: None)
    problem = Problem.read(tmp_path / "loans.parquet", ReadOptions(), choices, Recipe(), quiet)

    y, s, score = (frame[name].to_numpy() for name in (target, "district", "current_score"))
    if target == "outcome":
        predicted = np.where(score > 0.6, "repaid", "defaulted")
        z = (predicted == "repaid") / np.std(y == "repaid")
    else:
        predicted, z = 60 * score, 60 * score / y.std()
    point = audited_point(audit(y, predicted, sensitive_features=s))
    assert dependence(point, problem) == pytest.approx(dep(z, s))
    assert dep(z, s) > 0.01
