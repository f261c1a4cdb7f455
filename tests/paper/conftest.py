from dataclasses import replace

import pytest

from invarep.paper import load_splits
from invarep.paper.evaluation import Bench
from invarep.paper.protocol import protocol_for


@pytest.fixture
def few_rows(monkeypatch):
    monkeypatch.setattr("invarep.paper.protocol.SYNTHETIC_ROWS", (1000, 400, 400))
    monkeypatch.setattr("invarep.paper.protocol.ADULT_ROWS", (1500, 600, 600))


@pytest.fixture
def classes(few_rows):
    return load_splits("synthetic-classes")


@pytest.fixture
def regression(few_rows):
    return load_splits("synthetic-regression")


@pytest.fixture
def protocol():
    quick = protocol_for("synthetic-classes", quick=True, epochs=30)
    return replace(quick, batch_size=100, patience=3, head=(16,), encoder=(16,))


@pytest.fixture
def bench(protocol):
    return lambda method, splits, **changes: Bench(method, splits, replace(protocol, **changes))
