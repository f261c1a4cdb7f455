import json
import pickle
import signal
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

from invarep import FairClassifier, InputError, KernelEncoder, load, save
from invarep.estimators import storage
from invarep.models import file as model_format
from tests.samples import ESTIMATORS, biased, output, small

pytestmark = pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")
KEPT = Path(__file__).parents[1] / "model_files"
X, y, s = biased(300)
frame = pl.DataFrame(X).with_columns(
    job=np.where(X[:, 1] > 0, "é", "b"), p=1 / (1 + np.exp(-X[:, 0]))
)


@pytest.fixture
def path(tmp_path):
    save(small(FairClassifier).fit(X, y, sensitive_features=s), tmp_path / "model")
    return tmp_path / "model"


def test_every_estimator_predicts_identically_in_a_fresh_process(tmp_path):
    models = [small(kind).fit(frame, y, sensitive_features=s) for kind in ESTIMATORS]
    for number, model in enumerate(models):
        save(model, tmp_path / str(number))
    frame.write_parquet(tmp_path / "rows")
    script = """if True:
        import sys, numpy, polars, invarep
        from tests.samples import output
        rows = polars.read_parquet(f"{sys.argv[1]}/rows")
        for n in range(4):
            numpy.save(f"{sys.argv[1]}/{n}.npy", output(invarep.load(f"{sys.argv[1]}/{n}"), rows))
    """
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, cwd=KEPT.parents[1])
    for number, model in enumerate(models):
        np.testing.assert_array_equal(np.load(tmp_path / f"{number}.npy"), output(model, frame))


@pytest.mark.parametrize(
    "model",
    [
        KernelEncoder(kernel="exact", n_components=3, sensitive_type=["auto"]),
        KernelEncoder(np.float64(0.2), kernel="linear", categorical_features=("job",)),
        FairClassifier(None, class_weight={0: 2.0}, base_score="p", favorable_label=np.int64(0)),
    ],
)
def test_parameters_and_fitted_attributes_survive(model, tmp_path):
    save(model.fit(frame, y, sensitive_features=s), tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert list(loaded.feature_names_in_) == frame.columns
    if isinstance(model, KernelEncoder):
        model, loaded = model.with_tau(0.9), loaded.with_tau(0.9)
    np.testing.assert_array_equal(output(loaded, frame), output(model, frame))


@pytest.mark.parametrize("file", sorted(KEPT.glob("*/*.invarep")), ids=lambda file: file.stem)
def test_files_of_every_released_format_still_give_their_output(file):
    rows = pl.read_csv(file.with_name("rows.csv"), try_parse_dates=True)
    expected = json.loads(file.with_suffix(".json").read_text())
    model = load(file)
    np.testing.assert_allclose(output(model, rows), expected["output"], atol=1e-5)
    assert list(getattr(model, "classes_", [])) == expected["classes"]


def test_the_kept_files_cover_every_class_and_part():
    """Some parts, such as a regressor's look-up, are only in the files of an earlier format."""
    text = b"".join(file.read_bytes() for file in KEPT.glob("format-*/*.invarep"))
    for name in [*model_format.PARTS, *storage.ESTIMATORS]:
        assert f'\\"{name}\\"'.encode() in text


def test_every_field_of_a_stored_part_has_a_key():
    for kind, keys in model_format.PARTS.values():
        assert set(keys.split()) == {field.name for field in fields(kind)}


def rewrite(path, change):
    with safe_open(path, "numpy") as file:
        names, document = file.keys(), json.loads(file.metadata()["invarep"])
        arrays = {name: file.get_tensor(name) for name in names}
    save_file(arrays, path, {"invarep": json.dumps(document | change)})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda p: p.write_bytes(p.read_bytes()[:-9]), "truncated"),
        (lambda p: p.write_bytes(p.read_bytes()[:50]), "truncated"),
        (lambda p: p.write_bytes(b""), "not an invarep model"),
        (lambda p: p.write_bytes(pickle.dumps(Ridge())), "not an invarep model"),
        (lambda p: save_file({"weight": np.ones(3)}, p), "not an invarep model"),
        (lambda p: p.write_bytes(p.read_bytes()[:-1] + b"\x55"), "altered"),
        (lambda p: rewrite(p, {"class": "FairRegressor"}), "altered"),
        (lambda p: rewrite(p, {"format": 99}), "format 99.*Upgrade"),
    ],
)
def test_a_bad_file_is_refused(path, damage, message):
    rewrite(path, {})
    assert load(path).n_features_in_ == 5
    damage(path)
    with pytest.raises(InputError, match=message):
        load(path)


def test_only_a_fitted_estimator_of_ours_is_saved(tmp_path):
    with pytest.raises(NotFittedError):
        save(FairClassifier(), tmp_path / "model")
    with pytest.raises(InputError, match="not a Ridge"):
        save(Ridge(), tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not hasattr(signal, "SIGXFSZ"), reason="needs POSIX limits on file size")
@pytest.mark.parametrize("action", ["SIG_IGN", "SIG_DFL"], ids=["full disk", "killed"])
def test_a_failed_write_leaves_the_old_file_whole(path, action):
    before = path.read_bytes()
    script = f"""if True:
        import resource, signal, sys
        from invarep._files import write_whole
        signal.signal(signal.SIGXFSZ, signal.{action})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        write_whole(sys.argv[1], bytes(100_000))
    """
    ended = subprocess.run([sys.executable, "-c", script, path], capture_output=True)
    assert ended.returncode == (1 if action == "SIG_IGN" else -signal.SIGXFSZ)
    assert path.read_bytes() == before
