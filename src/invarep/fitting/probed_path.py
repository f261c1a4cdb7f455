"""A path whose models carry what probes read from them."""

from abc import abstractmethod

from invarep.fitting.fitter import M, Path
from invarep.models.leakage import Leakage


class ProbedPath(Path[M]):
    """Probing takes longer than the rest, so a caller with held-out rows does it only once."""

    task = "encoder"
    needs_target = False

    def at(self, setting: float) -> M:
        return self.with_leakage(self.unprobed(setting), setting, self._leakage(setting))

    @abstractmethod
    def unprobed(self, setting: float) -> M:
        """The model of `at`, without its `leakage`."""

    @abstractmethod
    def with_leakage(self, model: M, setting: float, leakage: Leakage) -> M:
        """Keep in the model what probes found on rows that it did not see, and warn of it."""

    @abstractmethod
    def _leakage(self, setting: float) -> Leakage:
        """Probe a trial fit on the rows that it left out."""
