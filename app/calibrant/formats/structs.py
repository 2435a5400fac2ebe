"""Arrow's struct columns. Each field is a column, `prob.cat`, except in a vector of Spark's."""

import pyarrow as pa

_SPARK_VECTOR = ["type", "size", "indices", "values"]


def is_spark_vector(kind: pa.DataType) -> bool:
    return bool(pa.types.is_struct(kind) and kind.names == _SPARK_VECTOR)


def flat_schema(schema: pa.Schema) -> pa.Schema:
    nested = (field.flatten() if _has_columns(field.type) else [field] for field in schema)
    return pa.schema([field for fields in nested for field in fields], schema.metadata)


def selected(batch: pa.RecordBatch, names: list[str]) -> pa.RecordBatch:
    """The columns that have these names in `flat_schema`."""
    if any(map(_has_columns, batch.schema.types)):
        batch.validate()
        nested = (each.flatten() if _has_columns(each.type) else [each] for each in batch.columns)
        columns = [column for columns in nested for column in columns]
        batch = pa.record_batch(columns, flat_schema(batch.schema).names)
    return batch.select(names)


def _has_columns(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.StructType) and not is_spark_vector(kind)
