"""The fixed splits of the public data sets on which tests and benchmarks report."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from invarep.datasets import fetch_adult

SEEDS = (0, 1, 2)


@dataclass(frozen=True)
class Part:
    """Some rows. `s` is a Series if one column was named, and a DataFrame for a list."""

    X: pl.DataFrame | np.ndarray
    y: pl.Series
    s: pl.Series | pl.DataFrame


@dataclass(frozen=True)
class Split:
    train: Part
    test: Part
    validation: Part | None = None

    @property
    def whole(self):
        parts = self.train, self.validation, self.test
        return Part(*(pl.concat([getattr(part, name) for part in parts]) for name in "Xys"))


def adult(folder, seed, *, target="income", sensitive="sex"):
    """25,222 training, 10,000 validation and 10,000 test rows."""
    frame = fetch_adult(folder).frame
    X = frame.drop({"income", "race", "sex", target, *_names(sensitive)})
    train, validation, test = _parts(X, frame[target], frame[sensitive], seed, [25_222, 35_222])
    return Split(train, test, validation)


def law(folder, seed):
    """Regression of first-year grades, with eight races as the groups."""
    frame = _read(folder, "law_data.csv")
    X = frame.select("LSAT", "UGPA", "region_first", "sander_index", "sex")
    return Split(*_parts(X, frame["ZFYA"], frame["race"], seed, [15_000]))


def mortgages(folder, seed):
    """Whether an application was granted, from seven columns, with nine races as the groups."""
    frame = _read(folder, "hmda_applications.csv", null_values=["Exempt", "NA"])
    X = frame.select(
        "loan_amount",
        "property_value",
        "income",
        "applicant_credit_score_type",
        "tract_population",
        "ffiec_msa_md_median_family_income",
        "tract_to_msa_income_percentage",
    )
    return Split(*_parts(X, frame["action_taken"], frame["derived_race"], seed, [18_000]))


def reviews(folder, seed):
    """Sentiment from sentence embeddings, with the review's site as the sensitive attribute."""
    with np.load(Path(folder) / "reviews_minilm.npz") as arrays:
        X = arrays["embedding"].astype(np.float32)
        y, s = (pl.Series(name, arrays[name]) for name in ("sentiment", "site"))
    return Split(*_parts(X, y, s, seed, [2_000]))


def languages(folder, seed):
    """Topics of the same sentences in four languages. The seed only orders the sentences."""
    with np.load(Path(folder) / "sib200_languages.npz") as arrays:
        X, sentences = arrays["X"].astype(np.float32), arrays["sentence"]
        y, s = (pl.Series(name, arrays[name]) for name in "ys")
    order = np.argsort(np.random.default_rng(seed).permutation(sentences.max() + 1)[sentences])
    parts = order[sentences[order] % 5 < 3], order[sentences[order] % 5 >= 3]
    return Split(*(Part(X[rows], y[rows], s[rows]) for rows in parts))


def communities(folder, seed):
    """Regression of the crime rate, with a continuous sensitive attribute."""
    frame = _read(folder, "communities_crime.csv")
    y, s = frame["ViolentCrimesPerPop"], frame["racepctblack"]
    X = frame.drop(y.name, s.name, "state", "communityname", "fold", "Black", "class")
    return Split(*_parts(X, y, s, seed, [1_400]))


def _read(folder, name, **options):
    return pl.read_csv(Path(folder) / name, infer_schema_length=None, **options)


def _names(sensitive):
    return [sensitive] if isinstance(sensitive, str) else list(sensitive)


def _parts(X, y, s, seed, cuts):
    order = np.random.default_rng(seed).permutation(len(y))
    return [Part(X[rows], y[rows], s[rows]) for rows in np.split(order, cuts)]
