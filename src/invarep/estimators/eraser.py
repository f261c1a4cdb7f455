"""X itself, moved as little as hides the sensitive attribute."""

from typing import Any, ClassVar, Literal, Self

from sklearn.utils import Tags

from invarep._typing import Array, ColumnTypes, Data
from invarep.data.rows import Rows
from invarep.encoders.eraser.path import ErasurePath, adapted
from invarep.estimators.base import Encoder, fitted, model_of
from invarep.models.eraser import Erasure
from invarep.models.leakage import Leakage


class ConceptEraser(Encoder[Erasure]):
    """Erases an attribute from an embedding, and keeps its columns and units.

    Models and indexes that were built on X go on working on the result. Each row is moved along
    the optimal transport from its likeliest group to a distribution that all groups share. Where
    the rows are too few to match the groups in every direction, only the leading ones are kept.
    X must be numeric, with no missing values.

    Parameters
    ----------
    tau : float between 0 and 1, optional
        Your own point, in place of `max_leakage`. 0 leaves X as it is, 0.5 is the linear erasure
        (LEACE), and 1 is the full transport, with every direction kept. Between those, rows move
        in straight lines.
    max_leakage : float between 0.5 and 1
        The most that the best probe's AUC may be on new rows. The fit takes the least move that
        keeps to it.
    kernel : {"auto", "linear"}
        "linear" fits LEACE alone, with no budget, and `tau` is then the share of it that is
        applied. It is quicker, and has no limit on columns times groups.
    criterion : {"demographic_parity", "equalized_odds"}
        Erase over all rows, or within each class of y. That keeps the classes where they differ
        between the groups, and with them what the class tells of the group.
    allow_missing_sensitive : bool
        Leave rows without the attribute out of the fit, in place of refusing them.
    target_type, sensitive_type, random_state
        As for `KernelEncoder`.

    Attributes
    ----------
    leakage_ : Leakage
        What probes found on rows that a trial fit did not see, with their groups guessed.
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> site = rng.integers(0, 2, 2000)
    >>> X = rng.normal(size=(2000, 4)) + site[:, None]
    >>> Z = ConceptEraser().fit(X, sensitive_features=site).transform(X)
    >>> Z[site == 0].mean().round(1), Z[site == 1].mean().round(1)
    (np.float64(0.5), np.float64(0.5))
    """

    __metadata_request__transform: ClassVar = {"sensitive_features": True}

    _path = ErasurePath

    def __init__(
        self,
        tau: float | None = None,
        *,
        max_leakage: float = 0.55,
        kernel: Literal["auto", "linear"] = "auto",
        criterion: Literal["demographic_parity", "equalized_odds"] = "demographic_parity",
        allow_missing_sensitive: bool = False,
        target_type: ColumnTypes = "auto",
        sensitive_type: ColumnTypes = "auto",
        random_state: Any = 0,
    ) -> None:
        self.tau = tau
        self.max_leakage = max_leakage
        self.kernel = kernel
        self.criterion = criterion
        self.allow_missing_sensitive = allow_missing_sensitive
        self.target_type = target_type
        self.sensitive_type = sensitive_type
        self.random_state = random_state

    def transform(self, X: Data, *, sensitive_features: Data = None) -> Array:
        """Return X with the attribute erased: float32 for float32 or float16, and else float64.

        Parameters
        ----------
        X : array, tensor, or pandas or polars frame of shape (n_rows, n_features_in_)
            A frame's columns are matched by name.
        sensitive_features : array-like of shape (n_rows,) or (n_rows, n_attributes), optional
            Without it, or where it is missing, each row's group is guessed. Pass it where it is
            known, as a batch is: groups that overlap are then hidden at a smaller move.
        """
        x = self._read(X)
        s = None if sensitive_features is None else Rows.of(X, None, sensitive_features).s
        return self._model(x, s)

    def adapt(self, X: Data, *, sensitive_features: Data) -> Self:
        """Return a fitted copy that also knows the new groups among these rows.

        The rows need no labels, and a few hundred of each group will do. Those of groups that the
        eraser knows are ignored, and the output for those groups stays as it was. A new group is
        never guessed, so name it to `transform`. `leakage_` is still that of the fitted groups.

        Parameters
        ----------
        X : array, tensor, or pandas or polars frame of shape (n_rows, n_features_in_)
        sensitive_features : array-like of shape (n_rows,) or (n_rows, n_attributes)
        """
        model, s = model_of(self), Rows.of(X, None, sensitive_features).s
        budget = self.max_leakage if self.tau is None and self.kernel != "linear" else 1
        return fitted(self, adapted(model, X, s, budget).accepted())

    def fit_transform(self, X: Data, y: Data = None, **fit_params: Any) -> Array:
        """Fit, and transform these rows as new ones would be: with their groups guessed."""
        return self.fit(X, y, **fit_params).transform(X)

    @property
    def leakage_(self) -> Leakage:
        return self._model.leakage

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = False
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
