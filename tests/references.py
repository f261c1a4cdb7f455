"""Slow, literal versions of what the package does fast."""

import numpy as np
from scipy.linalg import eigh


def gaussian_gram(a, b, bandwidth):
    return np.exp(-((a[:, None] - b[None]) ** 2).sum(axis=2) / (2 * bandwidth**2))


def delta_gram(labels):
    return np.equal.outer(labels, labels).astype(float)


def dense_theorem_5(Kx, Ky, Ks, tau, gamma):
    """Return all eigenvalues, largest first, and z on the training rows, from n-by-n matrices.

    This is the supplement's statement, with its missing 1 / n and sqrt(n) put back, and with the
    label kernels scaled to total variance 1.
    """
    n = len(Kx)
    H = np.eye(n) - 1 / n
    Ky, Ks = (H @ K @ H * n / np.trace(H @ K @ H) for K in (Ky, Ks))
    spectrum, axes = eigh(Kx)
    kept = spectrum > n * np.finfo(float).eps * spectrum[-1]
    L = axes[:, kept] * np.sqrt(spectrum[kept])
    B = L.T @ ((1 - tau) * Ky - tau * Ks) @ L
    C = L.T @ H @ L + n * gamma * np.eye(L.shape[1])
    values, U = eigh(B, C)
    return values[::-1] / n, np.sqrt(n) * H @ L @ U[:, ::-1]


def same_up_to_sign(a, b, tolerance):
    return np.abs(a * np.sign((a * b).sum(axis=0)) - b).max() < tolerance


def standardised(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)
