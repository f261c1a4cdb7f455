import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from invarep import InputError, datasets
from invarep.datasets import fetch_adult

FILES = {
    "adult.data": (
        b"31, Private, 1000, 9th, 5, Divorced, Sales, Wife, Other, Female, 0, 0, 40, Peru, >50K\n"
        b"62, ?, 2000, 9th, 5, Widowed, ?, Husband, Black, Male, 10, 0, 20, Laos, <=50K\n\n"
    ),
    "adult.test": (
        b"|1x3 Cross validator\n"
        b"47, Private, 30, 9th, 5, Widowed, Sales, Wife, White, Female, 0, 5, 30, Iran, <=50K.\n\n"
    ),
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.delenv("INVAREP_DATA", raising=False)
    monkeypatch.setenv("SCIKIT_LEARN_DATA", str(tmp_path / "cache"))
    monkeypatch.setattr(datasets, "URL", (tmp_path / "nowhere").as_uri())
    (tmp_path / "files").mkdir()
    for name, content in FILES.items():
        (tmp_path / "files" / name).write_bytes(content)
    return tmp_path / "files"


@pytest.fixture
def requests(folder, monkeypatch):
    """Serve the made-up files on loopback, and list the paths asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *args):
            asked.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        sums = {name: hashlib.sha256(content).hexdigest() for name, content in FILES.items()}
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(datasets, "URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(datasets, "SHA256", sums)
        yield asked
        server.shutdown()
        thread.join()


def test_reads_the_published_form(folder):
    data = fetch_adult(folder)
    assert data.y.to_list() == [">50K", "<=50K"]
    assert data.sensitive_features.rows() == [("Other", "Female"), ("White", "Female")]
    assert data.X.width == 12
    assert not {"income", "race", "sex"} & set(data.X.columns)
    everything = fetch_adult(folder, drop_missing=False)
    assert everything.X["workclass"].to_list() == ["Private", None, "Private"]


def test_the_environment_names_the_folder(folder, monkeypatch):
    monkeypatch.setenv("INVAREP_DATA", str(folder))
    assert fetch_adult().X["age"].to_list() == [31, 47]


def test_downloads_once(folder, requests):
    assert fetch_adult().frame.equals(fetch_adult(folder).frame)
    assert fetch_adult().frame.height == 2
    assert requests == ["/adult.data", "/adult.test"]


def test_an_altered_download_is_refused_and_not_kept(folder, requests):
    (folder / "adult.data").write_bytes(FILES["adult.data"].replace(b"31", b"32"))
    with pytest.raises(InputError, match="checksum"):
        fetch_adult()
    assert not list((folder.parent / "cache").rglob("adult.data*"))


def test_a_missing_or_foreign_file_is_named(folder):
    (folder / "adult.test").write_text("not, the, table\n")
    with pytest.raises(InputError, match=r"adult\.test is not in the form"):
        fetch_adult(folder)
    (folder / "adult.test").unlink()
    with pytest.raises(InputError, match=r"no adult\.test in"):
        fetch_adult(folder)


def test_the_real_files(data_dir):
    for name, checksum in datasets.SHA256.items():
        assert hashlib.sha256((data_dir / name).read_bytes()).hexdigest() == checksum
    assert fetch_adult(data_dir).X.shape == (45_222, 12)
    assert fetch_adult(data_dir, drop_missing=False).frame.shape == (48_842, 15)
