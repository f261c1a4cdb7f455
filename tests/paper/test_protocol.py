import pytest

from invarep.paper.protocol import Candidate, Stage, search


def test_the_search_settles_one_stage_at_a_time_and_repeats_no_trial():
    def attempt(candidates):
        return [
            Candidate(c, loss=(c["a"] - 2) ** 2 + c["b"], kcc=9 - 3 * c["b"]) for c in candidates
        ]

    by_loss, by_trade_off = (
        search({"a": 0, "b": 1}, [Stage("a", [1, 2, 3]), Stage("b", [0, 1, 2], judge)], attempt)
        for judge in ("loss", "trade_off")
    )
    tried = [(trial.settings["a"], trial.settings["b"]) for trial in by_loss.trials]
    assert tried == [(1, 1), (2, 1), (3, 1), (2, 0), (2, 2)]
    assert (by_loss.chosen, by_trade_off.chosen) == ({"a": 2, "b": 0}, {"a": 2, "b": 2})


@pytest.mark.parametrize(("tau", "expected"), [(0.5, 0), (0.95, 1)])
def test_a_stage_weighs_loss_against_dependence_at_its_own_tau(tau, expected):
    def attempt(candidates):
        return [Candidate(c, loss=0.4 * c["a"], kcc=0.9 - 0.2 * c["a"]) for c in candidates]

    assert search({}, [Stage("a", [0, 1], "trade_off", tau)], attempt).chosen == {"a": expected}
