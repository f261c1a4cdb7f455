"""What in a file would mislead its owner, if nothing were said."""

from collections.abc import Iterable, Iterator

from invarep._errors import listing
from invarep.cli.conditions import Condition
from invarep.cli.labels import matching
from invarep.cli.problem import Problem
from invarep.cli.recipe import ENCODER
from invarep.evaluation.audit.caveats import of_non_answers
from invarep.evaluation.audit.favorable import sounds_bad
from invarep.io.cells import counted

STAND_IN = 0.8
"""The strength of a proxy, here an AUC of 0.9, from which it is nearly the attribute itself. That
is a mean over the groups, so a column that names most of them outright may score no more."""


def caveats(problem: Problem) -> Iterator[str]:
    yield from _doubtful_favourable(problem)
    if problem.task == "numbers" and not problem.roles.targets:
        yield (
            f"{problem.readings[0].name!r} is read as predicted values, which have no impact "
            "ratio. For a score, use --score, or give --prediction its cutoff."
        )
    for reading in problem.readings:
        if reading.doubt:
            yield (
                f"The meaning of {reading.name!r} is a guess: {reading.doubt}. "
                "Name the class that it predicts with --true-means."
            )
    if problem.subcommand == "fit":  # an audit and a frontier say these themselves
        yield from _groups_without_an_answer(problem)
        yield from _missing_outcomes(problem)
    yield from _columns_beside_an_array(problem)
    yield from _attributes_under_other_names(problem)
    unknown = _lacking(problem, problem.roles.attributes)
    if unknown and problem.recipe == ENCODER:
        yield (
            f"The fit leaves out {counted(unknown, 'row')} with no attribute. To learn from such "
            "rows too, pass --allow-missing-sensitive."
        )
    if problem.roles.subject and not problem.options.subject:
        yield (
            f"Column {problem.roles.subject[0]!r} looks like an identifier that repeats, so it is "
            "no feature, and rows that share it are kept together as one subject's. Confirm that "
            "with --subject, or else pass it to --drop or --features."
        )


def _doubtful_favourable(problem: Problem) -> Iterator[str]:
    """With no target, the audit itself warns of any guess among words."""
    label = problem.favorable
    if label is None or problem.options.favorable or not problem.uses_the_favourable:
        return
    is_yes = matching(label, [True]) is not None
    name = str(problem.roles.outcomes[0] if is_yes else label)
    if sounds_bad(name) and (is_yes or problem.roles.targets):
        yield (
            f"{label!r} is taken for the good outcome, as the last class, but {name!r} sounds like "
            "the bad one. If so, every rate and ratio is the wrong way round: pass --favorable."
        )


def _columns_beside_an_array(problem: Problem) -> Iterator[str]:
    features = set(problem.roles.features)
    arrays = {name: own for name, own in problem.header.arrays.items() if features & {*own}}
    others = sorted(features.difference(*arrays.values(), problem.roles.requested))
    if arrays and others:
        yield (
            f"Beside {listing(arrays)}, the features include {listing(others)}. If that is a label "
            f"or an id, pass it to --drop, or use --features {next(iter(arrays))!r}."
        )


def _attributes_under_other_names(problem: Problem) -> Iterator[str]:
    """An encoder is there to hide such columns, but a predictor would treat groups apart."""
    near = [proxy for proxy in problem.screening.proxies if proxy.strength >= STAND_IN]
    if near and not (problem.options.use_sensitive or problem.recipe.encodes):
        yield (
            f"{listing(proxy.column for proxy in near)} can nearly stand in for "
            f"{near[0].attribute!r}, so the model can in effect use the attribute. If it may not, "
            "pass such columns to --drop."
        )


def _groups_without_an_answer(problem: Problem) -> Iterator[str]:
    tallies = (problem.overview.counts("s", name) for name in problem.overview.sample.s.columns)
    return of_non_answers(g for counts in tallies if counts is not None for g in counts["value"])


def _missing_outcomes(problem: Problem) -> Iterator[str]:
    if count := _lacking(problem, problem.roles.targets):
        yield (
            f"The fit leaves out {counted(count, 'row')} with no outcome. If outcomes are known "
            "only for those who were approved, they are selective: the model learns from those "
            "alone, and the groups may differ more among all applicants."
        )


def _lacking(problem: Problem, conditions: Iterable[Condition]) -> int:
    """The rows that were left out for want of a value in these columns."""
    columns = {condition.column for condition in conditions}
    return sum(problem.overview.left_out[f"with no {name!r}"] for name in columns)
