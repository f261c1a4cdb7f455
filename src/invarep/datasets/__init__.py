"""The Adult census table, the paper's synthetic distribution and a generated lending table."""

from invarep.datasets.adult import fetch_adult
from invarep.datasets.dataset import Dataset
from invarep.datasets.lending import LendingDataset, make_lending
from invarep.datasets.synthetic import make_synthetic

__all__ = ["Dataset", "LendingDataset", "fetch_adult", "make_lending", "make_synthetic"]
