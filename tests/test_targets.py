import pytest

from tests.targets import TARGETS

pytestmark = pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_default_settings_reach_the_target_on_public_data(target, data_dir):
    figures = target.measure(data_dir)
    assert all(bound.holds(figures[name]) for name, bound in target.bounds.items()), figures
