"""How a fit reads the feature columns, with identifiers kept from passing for numbers."""

from dataclasses import replace

from invarep._errors import Parameter, warn
from invarep.data.identifiers import RepeatingKey, find_repeating_keys
from invarep.data.levels import Levels
from invarep.data.native import NativeSchema
from invarep.data.rows import Rows
from invarep.data.schema import Schema, column_names, named_columns
from invarep.fitting.classification.trees import makes_forests
from invarep.fitting.settings import Settings

IGNORED = Levels((), pooled=True)


def infer_schema(sample: Rows, settings: Settings) -> Schema:
    """A repeating identifier becomes a category, which has no levels if it names subjects."""
    names = column_names(sample.X)
    marked = named_columns(settings.categorical_features, names, "categorical_features")
    keys = [key for key in find_repeating_keys(sample.X, sample.s) if key.column not in marked]
    if settings.estimator is not None and not makes_forests(settings.estimator):
        for key in keys:
            warn(
                f"Column {key.column!r} is an identifier that several rows share, and your "
                "estimator gets it as it is. Leave it out of X, or name it in ",
                Parameter("categorical_features"),
                " if that is meant.",
            )
        schema = Schema.infer(sample.X, sample.weight_array(), marked)
        return NativeSchema.of(schema, sample.template)
    for key in keys:
        _point_out(key)
    marked += [key.column for key in keys]
    if settings.estimator is not None:  # LightGBM would take pandas' word for it
        types = zip(names, getattr(sample.template, "dtypes", ()), strict=False)
        marked += [name for name, dtype in types if str(dtype) == "category"]
    schema = Schema.infer(sample.X, sample.weight_array(), marked)
    ignored = {key.column for key in keys if key.names_subjects}
    categories = (
        n for n, kind in zip(schema.names, schema.kinds, strict=True) if kind == "category"
    )
    levels = zip(categories, schema.levels, strict=True)
    return replace(schema, levels=tuple(IGNORED if n in ignored else own for n, own in levels))


def _point_out(key: RepeatingKey) -> None:
    opening = f"Column {key.column!r} is an identifier that several rows share, so it is "
    categorical = Parameter("categorical_features")
    if key.names_subjects:
        warn(opening, "ignored as a feature. To use it as one, name it in ", categorical, ".")
    else:
        warn(
            opening,
            "read as a category and not as a number. If new rows will have other values in it, "
            "pass it as ",
            Parameter("subjects"),
            " and not as a feature. If they will not, name it in ",
            categorical,
            ".",
        )
