"""The Adult census table, the paper's synthetic distribution and a generated lending table."""

from invarep.datasets.lending import LendingDataset, make_lending
from invarep.datasets.published import Dataset, fetch_adult, make_synthetic

__all__ = ["Dataset", "LendingDataset", "fetch_adult", "make_lending", "make_synthetic"]
