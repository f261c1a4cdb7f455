"""Take in a site that arrives after the fit, from 200 of its unlabelled rows, beside doing nothing.

    python examples/take_in_a_new_site.py

Four laboratories measure 12 markers of three diseases, each with its own offsets and gains. The
eraser and the classifier are fitted on the first three, and the classifier is never trained again.
"""

import numpy as np
from sklearn.linear_model import LogisticRegression

from invarep import ConceptEraser

rng = np.random.default_rng(0)
disease, site = rng.integers(0, 3, 12_000), np.arange(12_000) % 4
markers = rng.normal(size=(12_000, 12)) + rng.normal(0, 0.7, (3, 12))[disease]
X = markers * rng.lognormal(0, 0.3, (4, 12))[site] + rng.normal(0, 2, (4, 12))[site]
old, first, later = site < 3, *np.split(np.flatnonzero(site == 3), [200])


def report(name, features, taught=old):
    model = LogisticRegression().fit(features[taught], disease[taught])
    print(f"{name:10} accuracy at the new site {model.score(features[later], disease[later]):.3f}")


report("nothing", X)

eraser = ConceptEraser().fit(X[old], sensitive_features=site[old])
wider = eraser.adapt(X[first], sensitive_features=site[first])
report("adapted", wider.transform(X, sensitive_features=site))

# The most to hope for: all of the new site's rows were there for the eraser's fit.
refitted = ConceptEraser().fit(X, sensitive_features=site)
report("refitted", refitted.transform(X, sensitive_features=site))
