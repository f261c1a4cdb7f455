"""The transformers: the paper's closed form, codes that hide the attribute, and the eraser."""

from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar, Literal, Self, cast

from sklearn.utils import Tags

from invarep._errors import InputError, check_share
from invarep._typing import Array, ColumnTypes, Data, Label, WeightType
from invarep.data.groups import MIN_GROUP_SIZE
from invarep.data.rows import Batches, Rows
from invarep.data.schema import as_features
from invarep.encoders.closed_form import ClosedFormPath, ClosedFormSettings, at_tau
from invarep.encoders.eraser.path import ErasurePath, adapted
from invarep.encoders.invariant.path import DEFAULT_LEAKAGE, InvariantPath
from invarep.estimators.base import Encoder, fitted, fitter_of, model_of, with_parameters
from invarep.fit.path import ModelPath
from invarep.fit.statistics import Statistics
from invarep.kernel.choice import Kernel, LabelKernel
from invarep.models.encoders import ClosedForm, InvariantEncoding
from invarep.models.eraser import Erasure
from invarep.models.leakage import Leakage


@with_parameters
class KernelEncoder(Encoder[ClosedForm]):
    """The encoder z = f(x) that maximises (1 - tau) dep(z, y) - tau dep(z, s), in closed form.

    This is Theorem 5 of Sadeghi and Boddeti, "On the Fundamental Trade-offs in Learning Invariant
    Representations". At tau = 1 every group has the same mean of z. Spread and shape may still
    differ; `InvariantEncoder` removes those too.

    Parameters
    ----------
    tau : float between 0 and 1
        The weight of invariance.
    n_components : int, float or None
        Columns of z. None keeps the positive eigenvalues, which is optimal. A fraction keeps the
        leading ones that hold that share of their sum of squares.
    criterion : {"demographic_parity", "equalized_odds", "equal_opportunity"}
        Invariance over all rows, within each class, or within the favourable class.
    kernel : {"auto", "tabular", "gaussian", "linear", "exact"}
        The kernel on X. "auto" tells an embedding from a table. "exact" is the Gaussian kernel
        without approximation, for up to 20,000 rows.
    n_features : int or None
        Random features of the Gaussian kernel: by default 1,024, or 512 within "tabular".
    bandwidth, target_bandwidth, sensitive_bandwidth : float or "auto"
        sigma in exp(-|a - b|^2 / (2 sigma^2)), on standardised columns.
    regularization : float or "auto"
        gamma. "auto" chooses it by cross-validation, after weighting the parts of the tabular
        kernel by how much each is needed.
    target_kernel, sensitive_kernel : {"gaussian", "linear"}
        The kernels on continuous columns of y and s. Categories are always one-hot.
    target_type, sensitive_type : {"auto", "categorical", "continuous"}, or one for each column
        Under "auto" a numeric column with more than 20 distinct values is continuous.
    categorical_features : names, places or a mask, optional
        Columns of X whose numbers are codes for categories.
    favorable_label : label, optional
        The good outcome, for equal opportunity. As for `FairClassifier`.
    min_group_size : int
        A group with fewer training rows is left out of the constraint, with a warning.
    dtype : {"auto", "float32", "float64"}
        Precision of the features. "auto" is float32, except for the linear and exact kernels and
        for a regularization below 1e-6.
    random_state : int, RandomState or None
        Seeds the random features, the folds and the samples.

    Attributes
    ----------
    eigenvalues_ : array of shape (n_components_,)
        Each column's part of the objective. At tau = 1, its dep(z, y).
    n_components_ : int
    regularization_ : float
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> from invarep.datasets import make_lending
    >>> data = make_lending(2000)
    >>> encoder = KernelEncoder().fit(data.X, data.y, sensitive_features=data.sensitive_features)
    >>> encoder.with_tau(0.9).transform(data.X).shape
    (2000, 1)
    """

    __metadata_request__partial_fit: ClassVar = {"sensitive_features": True, "subjects": True}

    _path = ClosedFormPath

    tau: float = 0.5
    _: KW_ONLY
    n_components: int | float | None = None
    criterion: str = "demographic_parity"
    kernel: Kernel = "auto"
    n_features: int | None = None
    bandwidth: float | str = "auto"
    regularization: float | str = "auto"
    target_kernel: LabelKernel = "gaussian"
    target_bandwidth: float | str = "auto"
    target_type: ColumnTypes = "auto"
    sensitive_kernel: LabelKernel = "gaussian"
    sensitive_bandwidth: float | str = "auto"
    sensitive_type: ColumnTypes = "auto"
    categorical_features: Data = None
    favorable_label: Label | None = None
    min_group_size: int = MIN_GROUP_SIZE
    dtype: Any = "auto"
    random_state: Any = 0

    def with_tau(self, tau: float) -> Self:
        """Return a fitted copy at another tau, without touching the data."""
        check_share("tau", tau)
        return fitted(self, at_tau(model_of(self), tau, self.n_components).accepted(), tau=tau)

    def partial_fit(
        self,
        X: Data,
        y: Data,
        *,
        sensitive_features: Data,
        sample_weight: Data = None,
        weight_type: WeightType = "auto",
        subjects: Data = None,
    ) -> Self:
        """Add a batch of rows; the arguments are those of `fit`.

        The first call freezes the columns' types and scales and the feature map, so its numbers
        should be typical. Categories, classes and groups may first appear in any batch, and a
        subject may have rows in several.
        """
        fitter, earlier = fitter_of(self), getattr(self, "_statistics", None)
        if earlier is None and hasattr(self, "_model"):
            raise InputError(
                "A model from a file or a frontier lacks the moments that partial_fit adds to. "
                "Pickle the encoder between batches, or fit again."
            )
        start = earlier.table.n_rows if earlier else 0
        others = {"subjects": subjects, "weight_type": weight_type}
        rows = fitter.rows(X, y, sensitive_features, sample_weight, start, **others).weighted()
        settings = cast("ClosedFormSettings", fitter.settings)
        if earlier is None:
            statistics = Statistics.begin(Batches(rows.batches), settings)
        else:
            rows = replace(rows, X=as_features(X, earlier.plan.schema.wanted))
            earlier.plan.schema.check_columns(rows.X, fitter.name)
            statistics = earlier.extended(rows)
        statistics.table.warn_of_small_groups()
        self._model = ClosedFormPath(statistics, settings).at(self.tau)
        self._statistics = statistics
        return self

    @property
    def eigenvalues_(self) -> Array:
        return self._model.eigenvalues

    def _keep(self, path: ModelPath[ClosedForm]) -> None:
        super()._keep(path)
        self._statistics = cast("ClosedFormPath", path).statistics.condensed(self._model.gamma)


@with_parameters
class InvariantEncoder(Encoder[InvariantEncoding]):
    """The most useful representation z from which no probe reads the attribute beyond a budget.

    z keeps the target, or with no target as much of X as it can. Where that gives the attribute
    away, each row gets one of a few codes, which are chosen so that every group takes each code
    about as often. Where hiding is free, z is continuous.

    Parameters
    ----------
    tau : float between 0 and 1, optional
        A weight of invariance, for a point of your own in place of the budget. 0 hides nothing.
    max_leakage : float between 0.5 and 1
        The most that the best probe's AUC may be on new rows, as estimated from the training rows.
        Chance is 0.5. Where the rows are too few to show it, z hides what they do show, with a
        warning. Where only a constant would keep it, `fit` stops. Unused if `tau` is given.
    n_codes : int, optional
        z takes at most this many values. By default the rows decide: more rows hide more codes.
    n_components : int, optional
        Columns of z, each of unit variance. None gives what the target needs: one less than its
        classes, or one for each continuous target, up to 32. Further columns, and all of them
        when y is None, keep as much of X as they can.
    criterion : {"demographic_parity", "equalized_odds", "equal_opportunity"}
        Independence over all rows, within each class, or within the favourable class.
    allow_missing_sensitive : bool
        Accept rows whose attribute is None or NaN. They teach the target, and the others teach what
        to hide. z is then independent of the attribute among rows like those where it is known.
    favorable_label, kernel, n_features, bandwidth, regularization, target_type, sensitive_type
        As for `KernelEncoder`.
    categorical_features, min_group_size, dtype, random_state
        As for `KernelEncoder`.

    Attributes
    ----------
    leakage_ : Leakage
        What probes read from held-out rows. From 5,000 subjects up, a fifth are kept out of the
        fit for this, and give a z of few values its `certified_gap`.
    n_components_, regularization_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> from invarep.datasets import make_lending
    >>> data = make_lending(2000)
    >>> encoder = InvariantEncoder()
    >>> z = encoder.fit_transform(data.X, data.y, sensitive_features=data.sensitive_features)
    >>> z.shape, len(set(z[:, 0])) < 10
    ((2000, 1), True)
    """

    _path = InvariantPath

    tau: float | None = None
    _: KW_ONLY
    max_leakage: float = DEFAULT_LEAKAGE
    n_codes: int | None = None
    n_components: int | None = None
    criterion: str = "demographic_parity"
    favorable_label: Label | None = None
    kernel: Kernel = "auto"
    n_features: int | None = None
    bandwidth: float | str = "auto"
    regularization: float | str = "auto"
    target_type: ColumnTypes = "auto"
    sensitive_type: ColumnTypes = "auto"
    categorical_features: Data = None
    min_group_size: int = MIN_GROUP_SIZE
    allow_missing_sensitive: bool = False
    dtype: Any = "auto"
    random_state: Any = 0

    @property
    def leakage_(self) -> Leakage:
        return self._model.leakage


@with_parameters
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

    tau: float | None = None
    _: KW_ONLY
    max_leakage: float = 0.55
    kernel: Literal["auto", "linear"] = "auto"
    criterion: Literal["demographic_parity", "equalized_odds"] = "demographic_parity"
    allow_missing_sensitive: bool = False
    target_type: ColumnTypes = "auto"
    sensitive_type: ColumnTypes = "auto"
    random_state: Any = 0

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
        s = None if sensitive_features is None else Rows.of(X, None, sensitive_features).s
        return model_of(self)(self._read(X), s)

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
