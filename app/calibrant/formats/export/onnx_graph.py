"""Write ONNX as one writes numpy: each operation on a `Value` adds a node to its graph."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from calibrant.core.arrays import Vector
from calibrant.core.outputs import other_spellings

FLOAT, INT, BOOL, TEXT = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL, TensorProto.STRING
ML_DOMAIN = "ai.onnx.ml"

_AXES_ARE_INPUTS_FROM = 18


@dataclass(slots=True)
class Graph:
    opset: int
    taken: Container[str] = ()
    """The names of the tensors in the graph that this one extends."""
    inputs: dict[str, Any] = field(default_factory=dict)
    """The row columns that it reads."""
    nodes: list[NodeProto] = field(default_factory=list)
    constants: list[TensorProto] = field(default_factory=list)
    numbers: Iterator[int] = field(default_factory=count)

    def fresh(self) -> "Value":
        return Value(self, f"calibrant/{next(self.numbers)}")

    def named(self, name: str) -> "Value":
        return Value(self, f"calibrant_{name}" if name in self.taken else name)

    def row_column(self, name: str, kind: int) -> "Value":
        """An input with one value a row, which is declared on first use."""
        value = self.named(name)
        self.inputs[name] = value.typed(kind, ("rows",))
        return value

    def segment(self, column: str, values: Sequence[str]) -> "Value":
        """The place of each row's segment among `values`, or one past the last if absent."""
        places = {other: at for at, value in enumerate(values) for other in other_spellings(value)}
        places |= {value: at for at, value in enumerate([*values, ""])}
        # Unlike LabelEncoder, this is the same in every version of its operator set.
        return self.row_column(f"segment_{column}", TEXT).op(
            "CategoryMapper",
            domain=ML_DOMAIN,
            cats_strings=list(places),
            cats_int64s=list(places.values()),
            default_int64=len(values),
        )

    def constant(self, value: Any) -> "Value":
        """Real numbers become float32, and whole ones int64."""
        array, made = np.asarray(value), self.fresh()
        array = array.astype({"f": np.float32, "b": bool}.get(array.dtype.kind, np.int64))
        self.constants.append(numpy_helper.from_array(array, made.name))
        return made

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> "Value":
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def ops(self, kind: str, outputs: int, *inputs: Any, **attributes: Any) -> list["Value"]:
        given = [(each if isinstance(each, Value) else self.constant(each)).name for each in inputs]
        made = [self.fresh() for _ in range(outputs)]
        self.nodes.append(helper.make_node(kind, given, [each.name for each in made], **attributes))
        return made

    def loop(
        self,
        most: int,
        state: Sequence["Value"],
        turn: Callable[..., tuple["Value", Sequence["Value"]]],
    ) -> list["Value"]:
        """Run `turn(*state) -> (again, state)` at most `most` times. The state is int64."""
        outer, self.nodes = self.nodes, []
        number, going, *before = (self.fresh() for _ in range(2 + len(state)))
        again, after = turn(*before)
        body = helper.make_graph(
            self.nodes,
            self.fresh().name,
            [number.typed(INT, ()), going.typed(BOOL, ()), *(each.typed(INT) for each in before)],
            [again.typed(BOOL, ()), *(each.typed(INT) for each in after)],
        )
        self.nodes = outer
        return self.ops("Loop", len(state), most, True, *state, body=body)


def _operator(kind: str) -> Callable[["Value", Any], "Value"]:
    return lambda value, other: value.op(kind, other)


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    """A tensor with a row for each input. Reductions run along rows, and give a column."""

    graph: Graph
    name: str

    __add__, __sub__ = _operator("Add"), _operator("Sub")
    __mul__, __truediv__, __matmul__ = _operator("Mul"), _operator("Div"), _operator("MatMul")
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__, equals = _operator("And"), _operator("Or"), _operator("Equal")

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.op(kind, self, *others, **attributes)

    def typed(self, kind: int, shape: Sequence[int | str] | None = None) -> Any:
        return helper.make_tensor_value_info(self.name, kind, shape)

    def cast(self, kind: int) -> "Value":
        return self.op("Cast", to=kind)

    def where(self, then: Any, otherwise: Any) -> "Value":
        return self.op("Where", then, otherwise)

    def reduce(self, how: str) -> "Value":
        if how == "Sum" or self.graph.opset >= _AXES_ARE_INPUTS_FROM:
            return self.op(f"Reduce{how}", [1])
        return self.op(f"Reduce{how}", axes=[1])

    def argmax(self) -> "Value":
        return self.op("ArgMax", axis=1)

    def pick(self, columns: "Value") -> "Value":
        """Some entries from each row."""
        return self.op("GatherElements", columns, axis=1)

    def columns(self, numbers: Any) -> "Value":
        """The same columns of every row."""
        return self.op("Gather", numbers, axis=1)

    def look_up(self, table: Vector) -> "Value":
        """`table[self]`."""
        return self.graph.op("Gather", table, self)

    def flat(self) -> "Value":
        """A column as a vector."""
        return self.op("Squeeze", [1])

    def upright(self) -> "Value":
        """A vector as a column."""
        return self.op("Unsqueeze", [1])

    def per_row(self, row: Vector) -> "Value":
        """A copy of `row` for each of this value's rows."""
        shape = self.op("Shape", end=1).op("Concat", [len(row)], axis=0)
        return self.graph.op("Expand", row, shape)

    def sparse_product(
        self, sources: Vector, targets: Vector, values: Any, start: Vector
    ) -> "Value":
        """`start`, plus `values` times the `sources` columns, added into the `targets` columns."""
        terms = self.columns(sources) * values
        places = self.per_row(targets)
        return self.per_row(start).op("ScatterElements", places, terms, axis=1, reduction="add")
