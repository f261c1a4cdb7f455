"""Embed reviews, erase which site each came from, and measure what is left beside LEACE.

    pip install sentence-transformers concept-erasure
    python examples/erase_the_site.py [REVIEWS.csv] [--model NAME]

The file has the columns sentence, sentiment and site. Without one, the reviews are made up.
"""

import argparse

import numpy as np
import polars as pl
import torch
from concept_erasure import LeaceEraser
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from invarep import InvariantEncoder, leakage

SUBJECTS = {
    "phones": ["battery", "headset", "charger", "screen", "reception", "keypad", "speaker"],
    "films": ["plot", "acting", "script", "soundtrack", "ending", "dialogue", "casting"],
    "restaurants": ["pasta", "waiter", "dessert", "buffet", "steak", "menu", "soup"],
}
VERDICTS = {
    "good": ["superb", "a delight", "not bad at all", "better than I hoped", "hard to fault"],
    "bad": ["awful", "a letdown", "not good at all", "worse than I feared", "hard to forgive"],
}
OPENINGS = ["To be honest,", "Overall,", "My friend agrees that", "Once again", "I must say"]
ENDINGS = [".", "!", " this time.", " for the price.", ", as others have said."]


def made_up_reviews(n_rows=3000):
    pick = np.random.default_rng(0).choice

    def review(site, sentiment):
        words = pick(OPENINGS), pick(SUBJECTS[site]), pick(VERDICTS[sentiment]), pick(ENDINGS)
        sentence = "{} the {} was {}{}".format(*words)
        return {"sentence": sentence, "sentiment": str(sentiment), "site": str(site)}

    reviews = [review(pick(list(SUBJECTS)), pick(list(VERDICTS))) for _ in range(n_rows)]
    return pl.DataFrame(reviews).unique("sentence", maintain_order=True)


def leace(X, site):
    """On the live columns. In a dead one, LEACE's rounding would write a trace of the site."""
    live = X.std(axis=0) > 1e-6
    concept = torch.from_numpy(site[:, None] == np.unique(site)).double()
    eraser = LeaceEraser.fit(torch.from_numpy(X[:, live]).double(), concept)
    return lambda X: eraser(torch.from_numpy(X[:, live]).double()).numpy()


def compare(X, sentiment, site):
    """Yield each method's name, and its accuracy and leakage on rows that it has not seen."""
    train, test = train_test_split(np.arange(len(X)), test_size=1 / 3, random_state=0)
    encoder = InvariantEncoder().fit(X[train], sentiment[train], sensitive_features=site[train])
    for name, encode in {
        "embeddings": lambda X: X,
        "LEACE": leace(X[train], site[train]),
        "InvariantEncoder": encoder.transform,
    }.items():
        Z = encode(X)
        head = LogisticRegression(max_iter=1000).fit(Z[train], sentiment[train])
        accuracy = head.score(Z[test], sentiment[test])
        yield name, accuracy, leakage(Z[test], sensitive_features=site[test])


def main():
    parser = argparse.ArgumentParser(description="Erase the site from embeddings of reviews.")
    parser.add_argument("reviews", nargs="?", help="a CSV file of sentence, sentiment and site")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    options = parser.parse_args()

    reviews = pl.read_csv(options.reviews) if options.reviews else made_up_reviews()
    X = SentenceTransformer(options.model).encode(reviews["sentence"].to_list())
    labels = reviews["sentiment"].to_numpy(), reviews["site"].to_numpy()
    for name, accuracy, found in compare(X, *labels):
        print(
            f"{name:17} sentiment accuracy {accuracy:.3f}   "
            f"site probe {found.accuracy:.3f} (chance {found.chance_accuracy:.3f})"
        )


if __name__ == "__main__":
    main()
