"""How often an audit's intervals hold the truth, and how often it gives a false all-clear.

Applicants are drawn from a model whose figures are known in closed form. Six in ten are good. A
score is the group's shift, plus 1 if good, plus normal noise, and passes above a cutoff.
"""

import time
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr
from scipy.stats import beta

from benchmarks.measuring import header, row, verdict
from invarep import audit
from invarep.report import audit_findings

N_RUNS = 1000
LEAST_COVERAGE, MOST_ALL_CLEARS = 0.93, 0.05
ALL_CLEAR = "do not show that the groups differ"


@dataclass(frozen=True)
class World:
    sizes: tuple = (700, 300)  # subjects in each group, of which the first is the reference
    shifts: tuple = (0, -0.3)
    cutoff: float = 0.5
    good: float = 0.6
    named: bool = False  # the reference is named, not taken to be the highest
    rows_each: int = 1  # a subject's rows share its outcome and half of the noise
    kept: float = 1  # the share of the selected that is sampled, and weighted up
    strata: int = 0  # the more of these a row is above the first, the more of its passes are lost
    soft: bool = False  # groups are known only as probabilities
    seen: tuple = (1, 1, 1)  # outcomes known among the rejected bad, rejected good and selected
    criterion: str = "demographic_parity"

    def draw(self, rng):
        """The arguments of an audit."""
        s = attribute = np.repeat(np.arange(len(self.sizes)), self.sizes)
        options = {"criterion": self.criterion, "reference_group": 0 if self.named else None}
        options["sensitive_type"] = "categorical"
        if self.soft:
            attribute = rng.dirichlet(np.divide(self.sizes, len(s)), len(s))
            s = (rng.random((len(s), 1)) > attribute.cumsum(axis=1)).sum(axis=1)
            options |= {"sensitive_type": "probabilities", "reference_group": "sensitive_features0"}
        subjects = np.repeat(np.arange(len(s)), self.rows_each)
        y, shared = (rng.random(len(s)) < self.good)[subjects], rng.normal(size=len(s))[subjects]
        s, n = s[subjects], len(subjects)
        scores = np.take(self.shifts, s) + y + (shared + rng.normal(size=n)) / 2**0.5
        selected, columns = scores > self.cutoff, {}
        if self.strata:
            stratum = rng.binomial(self.strata - 1, np.where(s, 0.6, 0.4))
            selected &= rng.random(n) > stratum / self.strata
            columns["control_features"] = stratum
        chance = np.where(selected, self.kept, 1)
        known = rng.random(n) < np.take(self.seen, np.where(selected, 2, y))
        columns |= {"y_true": np.where(known, y, np.nan), "y_pred": selected, "scores": scores}
        columns |= {"sensitive_features": attribute[subjects], "subjects": subjects}
        options["weight_type"] = "sampling"
        columns["sample_weight"], sampled = 1 / chance, rng.random(n) < chance
        return {name: column[sampled] for name, column in columns.items()} | options

    def passing(self, cutoff):
        """(n_groups, 2): the share of the bad and of the good above a cutoff."""
        return ndtr(np.add.outer(self.shifts, [0, 1]) - cutoff)

    def rates(self, cutoff):
        return self.passing(cutoff) @ [1 - self.good, self.good]

    def gap(self):
        rates = self.rates if self.criterion == "demographic_parity" else self.passing
        return np.ptp(rates(self.cutoff), axis=0).max()

    def truths(self):
        """Of the last group, or of all. The reference's shift is the highest."""
        median = brentq(lambda x: np.average(self.rates(x), weights=self.sizes) - 0.5, -9, 9)
        rates, above = self.rates(self.cutoff), self.rates(median)
        gains = self.passing(self.cutoff) @ [self.good - 1, self.good]  # over rejecting all
        if self.strata:
            return {"adjusted_ratio": rates[-1] / rates[0]}
        return {
            "accuracy": 1 - self.good + np.average(gains, weights=self.sizes),
            "gap": self.gap(),
            "lowest_ratio": rates.min() / rates[0],
            "selection_rate": rates[-1],
            "impact_ratio": rates[-1] / rates[0],
            "above_median": above[-1],
            "above_median_ratio": above[-1] / above[0],
            "standardised_mean_difference": self.shifts[-1] / (1 + self.good - self.good**2) ** 0.5,
        } | ({"auc": ndtr(0.5**0.5)} if min(self.seen) == 1 else {})  # of the rows with an outcome


@dataclass(frozen=True)
class Jobs:
    """The reference hardly applies for the second of two jobs. Rates are by job and group."""

    rates: tuple = ((0.6, 0.6, 0.6), (0.6, 0.6, 0.3))
    applying: float = 0  # the reference's share of the second job's applicants

    def draw(self, rng):
        job, rest = np.arange(1200) % 2, (1 - self.applying) / 2
        s = np.where(job, rng.choice(3, 1200, p=[self.applying, rest, rest]), rng.choice(3, 1200))
        selected = rng.random(1200) < np.array(self.rates)[job, s]
        columns = {"y_true": None, "y_pred": selected, "sensitive_features": s}
        return columns | {"control_features": job, "reference_group": 0}

    def gap(self):
        return max(rates[0] - min(rates) for rates in self.rates)

    def truths(self):
        return {"gap": self.gap(), "lowest_ratio": min(min(r) / r[0] for r in self.rates)}


@dataclass(frozen=True)
class Tracts:
    """Groups known by surname and tract. Credit is weaker in minority tracts for both groups."""

    direct: float = 0.25
    neighbourhood: float = 1
    surname: float = 1.5  # how well it tells the groups apart, in standard deviations

    def draw(self, rng, n=4000):
        tract = rng.beta(0.4, 2.2, n)
        minority, d = rng.random(n) < tract, self.surname
        odds = np.exp(d * rng.normal(d * minority) - d**2 / 2)
        p = tract * odds / (tract * odds + 1 - tract)
        selected = rng.normal(size=n) - self.direct * minority - self.neighbourhood * tract > -0.5
        columns = {"y_true": None, "y_pred": selected, "sensitive_features": {"a": 1 - p, "b": p}}
        return columns | {"sensitive_type": "probabilities", "reference_group": "a"}

    def truths(self):
        """A group's tracts have a beta distribution too."""
        tracts = beta([0.4, 1.4], [3.2, 2.2]).ppf(np.linspace(0, 1, 4001)[1::2, None])
        a, b = ndtr(np.array([0.5, 0.5 - self.direct]) - self.neighbourhood * tracts).mean(axis=0)
        return {"gap": a - b, "lowest_ratio": b / a, "selection_rate": b, "impact_ratio": b / a}


TEN = (900, 400, 200, 120, 80, 60, 45, 35, 30, 30)
COVERED = {
    "two groups": World(),
    "two groups, 3% selected": World(cutoff=2.7, named=True),
    "a group of 12": World((700, 300, 12), (0, 0, -0.5), named=True),
    "ten equal groups, against the highest": World(TEN, (0,) * 10),
    "one in five of the selected sampled": World((1400, 600), cutoff=1.5, kept=0.2, named=True),
    "5 rows a subject": World((140, 60), rows_each=5, named=True),
    "20 rows a subject, 12 subjects": World((40, 12), rows_each=20, named=True),
    "probabilities": World((1000, 600, 400), (0, -0.2, -0.5), soft=True),
    "4 strata": World(strata=4, named=True),
    "a stratum without the reference": Jobs(),
    "the reference is rare in a stratum": Jobs(((0.6, 0.6, 0.6), (0.8, 0.4, 0.4)), 0.003),
    "a neighbourhood effect": Tracts(),
    "a neighbourhood effect alone": Tracts(direct=0),
    "a strong one, and a weak surname": Tracts(0.1, 2, 0.5),
    "no outcome for the rejected": World(seen=(0, 0, 1)),
}
DISPARITIES = {
    "no outcome for the rejected": World(seen=(0, 0, 1)),
    "the same, equalized odds": World(seen=(0, 0, 1), criterion="equalized_odds"),
    "few outcomes for the rejected good": World(seen=(1, 0.2, 1), criterion="equalized_odds"),
    "25 good rows a group": World((1000, 1000), (0, -0.4), 2.5, 0.025, criterion="equalized_odds"),
    "a harmed group of 15": World((1000, 1000, 15), (0, 0, -0.8)),
    "one in ten of the selected sampled": World(shifts=(0, -0.2), cutoff=1.5, kept=0.1),
    "20 rows a subject": World((40, 20), (0, -0.2), rows_each=20),
    "30 coded districts": World((60,) * 30, (0, -0.6) * 15),
    "a stratum without the reference": Jobs(),
}


def coverages(world, n_runs):
    """For each figure, the share of its intervals that held the truth."""
    rng, truths, held = np.random.default_rng(0), world.truths(), defaultdict(list)
    for _ in range(n_runs):
        result = audit(**world.draw(rng))
        last, lowest = result.tables[0].groups[-1], result.lowest_ratio
        overall = {"gap": result.gap_interval, "lowest_ratio": lowest and lowest.interval}
        overall["accuracy"] = result.utility_interval
        for name, truth in truths.items():
            if interval := overall.get(name) or getattr(last, f"{name}_interval", None):
                held[name].append(interval[0] <= truth <= interval[1])
    return {name: np.mean(hits) for name, hits in held.items()}


def errors(world, n_runs, **overrides):
    """The shares of gap intervals that miss the truth, and that do so under an all-clear."""
    rng, found = np.random.default_rng(0), []
    for _ in range(n_runs):
        result = audit(**world.draw(rng) | {"scores": None} | overrides)
        missed = not result.gap_interval[0] <= world.gap() <= result.gap_interval[1]
        found.append([missed, missed and ALL_CLEAR in audit_findings(result)[0]])
    return np.mean(found, axis=0)


def seconds(n_strata, n=50_000):
    """An audit of five groups with outcomes, within so many strata."""
    rng = np.random.default_rng(0)
    (y, predicted), s = rng.integers(2, size=(2, n)), rng.integers(5, size=n)
    start = time.perf_counter()
    audit(y, predicted, sensitive_features=s, control_features=rng.integers(n_strata, size=n))
    return time.perf_counter() - start


def run():
    header("strata", "seconds")
    for n_strata in (2, 1000):
        row(f"{n_strata:,}", f"{seconds(n_strata):.2f}")
    print()
    names = [*World().truths(), "adjusted_ratio"]
    header("coverage", *names, "")
    for title, world in COVERED.items():
        found = coverages(world, N_RUNS)
        cells = (f"{found[name]:.3f}" if name in found else "" for name in names)
        row(title, *cells, verdict(min(found.values()) >= LEAST_COVERAGE))
    print()
    header("disparity", "true gap", "interval misses", "and an all-clear", "")
    for title, world in DISPARITIES.items():
        missed, cleared = errors(world, N_RUNS)
        met = verdict(cleared <= MOST_ALL_CLEARS)
        row(title, f"{world.gap():.3f}", f"{missed:.3f}", f"{cleared:.3f}", met)
