"""Waves exp(i w'z), whose covariance with s shows a difference in the shape of z along w."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from invarep._typing import Array
from invarep.core.chunks import slices

LEAST_ALERTNESS, MOST_ALERTNESS = 0.7, 1.4
AIMED_SURPRISE = 0.9
"""Below 1, since the rows that were fitted look more independent than new ones will."""

SCOUTS, RELIEVED_A_STEP = 32, 2
SCOUT_STRIDE, FASTEST_SCOUT = 0.5, 15
"""In radians per standard deviation of z, as all frequencies are."""


def draw_waves(r: int, n_rows: float, rng: np.random.Generator) -> tuple[Array, float]:
    """Fresh frequencies (r, m) and their weight. Any fixed set would be gamed."""
    count = min(16 + 4 * r, 192)
    # Slower waves only repeat the mean and the covariance, and the more dimensions, the coarser
    # the shapes that a random direction can find.
    slowest, fastest = np.clip(3 / np.sqrt(r), 0.75, 1.5), 3 + 9 / np.sqrt(r)
    directions = rng.standard_normal((r, count))
    radii = slowest + (fastest - slowest) * (np.arange(count) + rng.random()) / count
    # A random direction sees about 1 / r^2 of a difference in shape. But shapes in r dimensions
    # have some r^3 degrees of freedom, and with fewer rows than that they are mostly noise.
    visible = min((r**2 + 2) / count, 2.5) * n_rows / (n_rows + 3 * r**3)
    weight = visible * (fastest - slowest) / 5
    return directions * (radii / np.linalg.norm(directions, axis=0)), float(weight)


class Echo:
    """Cov(wave, phi_s) for each of some frequencies."""

    def __init__(self, z: Array, s: Array, weights: Array, frequencies: Array) -> None:
        self.z, self.s, self.weights = z, s, weights[:, None]
        self.frequencies = frequencies.astype(z.dtype)
        tiles = slices(len(z), 2**17 // frequencies.shape[1])
        angles = (np.dot(z[rows], self.frequencies) for rows in tiles)
        self.tiles = list(
            zip(tiles, (np.stack([np.cos(a), np.sin(a)]) for a in angles), strict=True)
        )
        weighted = s * self.weights
        self.covariance = np.sum([weighted[rows].T @ waves for rows, waves in self.tiles], axis=0)

    @cached_property
    def strengths(self) -> Array:
        """|Cov|^2 for each wave."""
        return np.sum(self.covariance**2, axis=(0, 1))

    def slopes(self, factors: Array) -> tuple[Array, Array]:
        """Half the gradients: of `factors @ strengths` by z, and of each strength by its wave."""
        scaled = (self.frequencies * factors).T.astype(self.z.dtype)
        by_z, by_wave = np.empty_like(self.z), np.zeros_like(self.frequencies)
        for rows, (cos, sin) in self.tiles:
            turn = cos * np.dot(self.s[rows], self.covariance[1])
            turn -= sin * np.dot(self.s[rows], self.covariance[0])
            by_z[rows] = turn @ scaled
            by_wave += (self.z[rows] * self.weights[rows]).T @ turn
        return by_z, by_wave


@dataclass(frozen=True)
class Watch:
    """What a descent in several dimensions remembers of its waves, from one step to the next.

    Random directions miss a narrow difference that a probe would search for. So the best of them
    stay on as scouts, which climb towards more dependence.
    """

    scouts: Array  # (r, any): frequencies
    alertness: float = 1  # the factor on the fresh waves' weight

    def after(self, echo: Echo, climb: Array, noise: float) -> "Watch":
        """The next step's, from an echo of the scouts followed by the fresh waves."""
        n = self.scouts.shape[1]
        scouts = self.scouts + SCOUT_STRIDE * climb[:, :n] / _lengths(climb[:, :n])
        scouts *= np.minimum(FASTEST_SCOUT / _lengths(scouts), 1)
        kept = np.argsort(-echo.strengths[:n])[: SCOUTS - RELIEVED_A_STEP]
        recruits = n + np.argsort(-echo.strengths[n:])[:RELIEVED_A_STEP]
        # Heed the fresh waves more while they see more than chance. Chasing noise only blurs z.
        surprise = min(echo.strengths[n:].mean() / (noise or 1), 2)
        alertness = self.alertness * np.exp(0.3 * (surprise - AIMED_SURPRISE))
        return Watch(
            np.hstack([scouts[:, kept], echo.frequencies[:, recruits]]),
            float(np.clip(alertness, LEAST_ALERTNESS, MOST_ALERTNESS)),
        )


def _lengths(columns: Array) -> Array:
    return np.linalg.norm(columns, axis=0) + 1e-30
