import threading
from contextlib import contextmanager, suppress

import pytest

from invarep.kernel import arrays


class UnseenBlas:
    """What threadpoolctl makes of Apple's Accelerate."""

    def info(self):
        return []

    @contextmanager
    def limit(self, limits):
        yield


class PerThreadBlas(threading.local):
    """As MKL: every thread starts with all the cores, whatever another thread has set."""

    threads = 4

    def info(self):
        return [{"num_threads": self.threads}]

    def limit(self, limits):
        before, self.threads = self.threads, limits

        @contextmanager
        def restoring():
            try:
                yield
            finally:
                self.threads = before

        return restoring()


@pytest.fixture
def unseen_blas(monkeypatch):
    monkeypatch.setattr(arrays, "_blas", UnseenBlas)
    monkeypatch.setattr("os.cpu_count", lambda: 3)
    for name in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)


def test_all_cores_work_where_the_blas_cannot_be_seen(unseen_blas):
    together = threading.Barrier(3, timeout=30)
    assert sorted(arrays.in_parallel(lambda _: together.wait(), range(3))) == [0, 1, 2]


def test_the_environment_limits_the_threads_there(unseen_blas, monkeypatch):
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", "1")
    threads = set(arrays.in_parallel(lambda _: threading.current_thread(), range(9)))
    assert threads == {threading.current_thread()}


@pytest.mark.parametrize(("n_pieces", "each"), [(2, 2), (9, 1)])
def test_workers_share_the_cores_where_the_limit_is_per_thread(monkeypatch, n_pieces, each):
    blas = PerThreadBlas()
    monkeypatch.setattr(arrays, "_blas", lambda: blas)
    assert set(arrays.in_parallel(lambda _: blas.threads, range(n_pieces))) == {each}
    assert blas.threads == 4


@pytest.mark.parametrize("released", [False, True])
def test_a_serial_blas_leaves_its_cores_to_the_workers_and_gets_them_back(monkeypatch, released):
    blas, together = PerThreadBlas(), threading.Barrier(4, timeout=30)
    monkeypatch.setattr(arrays, "_blas", lambda: blas)
    with suppress(KeyError), arrays.serial_blas():
        if released:
            arrays.release_blas()
        assert sorted(arrays.in_parallel(lambda _: together.wait(), range(4))) == [0, 1, 2, 3]
        assert blas.threads == (4 if released else 1)
        raise KeyError
    assert blas.threads == 4
