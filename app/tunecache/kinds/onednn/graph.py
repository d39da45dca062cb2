"""Reads and validates a oneDNN Graph dump, and normalizes each part of it to text.

Parts with the same meaning get the same text, and parts with different meanings never do.
"""

import json
import math
import re
import struct
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tunecache.core.errors import InvalidInputError, errors_at, excerpt
from tunecache.core.limits import Limits
from tunecache.kinds import json_result
from tunecache.kinds.onednn import dump_json

_UNKNOWN = -(2**63)
_LOWER_CASE_WORD = re.compile(r"[a-z][a-z0-9_]*")
_KIND = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_NUMBER = re.compile(r"\b[0-9]{1,20}\b")
_PROCESS_LOCAL_ATTRIBUTES = ("partition_id", "backend")
# This list serves only to catch a kind in the wrong letter case. A kind that is not listed is accepted.
_KINDS = {
    (name + suffix).lower(): name + suffix
    for name in re.findall(
        r"\w+",
        """Abs Add AvgPool BatchNormForwardTraining BatchNormInference BatchNormTraining BiasAdd Clamp Concat
        ConvTranspose Convolution Dequantize Divide Dropout DynamicDequantize DynamicQuantize Elu End Exp GELU
        GenIndex GreaterEqual GroupNorm HardSigmoid HardSwish Interpolate LayerNorm LeakyReLU Log LogSoftmax
        MatMul MaxPool Maximum Minimum Mish Multiply PReLU Pow Quantize RMSNorm ReLU Reciprocal ReduceL1
        ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Reorder Round Select Sigmoid SoftMax
        SoftPlus Sqrt Square SquaredDifference StaticReshape StaticTranspose Subtract Tanh TypeCast
        Wildcard""",
    )
    for suffix in ("", "Backward", "BackwardData", "BackwardWeights")
}


class Tensor(NamedTuple):
    """A logical tensor, as normalized text."""

    shape: str  # This includes the element type.
    details: str


@dataclass(frozen=True, slots=True)
class Op:
    """One operation, with its attributes as normalized text and the ids of its tensors."""

    id: int
    kind: str
    details: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Graph:
    """A validated partition. `tensors`, `producers` and `outputs` use the dump's tensor ids."""

    version: str | None
    engine: str
    details: str
    ops: list[Op]
    tensors: dict[int, Tensor]
    producers: dict[int, Op]
    outputs: set[int]


def read_graph(data: bytes, limits: Limits) -> Graph:
    return _Reader(limits).graph(dump_json.parse(data, limits))


class _Reader:
    """Reads one dump. Unknown fields, such as those of a later release, are kept as JSON in `details`."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._tensors: dict[int, Tensor] = {}
        self._possible_ids: set[int] = set()

    def graph(self, dump: Any) -> Graph:
        with errors_at("not a oneDNN Graph dump"):
            unknown = self._unknown_fields(
                dump,
                required=("graph", "engine_kind", "fpmath_mode"),
                optional=("version", "fpmath_mode_apply_to_int", "input_ports", "output_ports"),
            )
        version = dump.get("version")
        engine = _word(dump, "engine_kind")
        if not isinstance(version, str | None):
            raise InvalidInputError('version must be a string, as in "3.13.4".')
        to_int = _flag("fpmath_mode_apply_to_int", dump.get("fpmath_mode_apply_to_int", False))
        details = f"fpmath={_word(dump, 'fpmath_mode')} apply_to_int={to_int}{unknown}"
        ops = self._ops(_list("graph", dump["graph"]))
        ports = {
            _id("each of output_ports", id) for id in _list("output_ports", dump.get("output_ports", []))
        }
        if missing := ports - self._tensors.keys():
            raise InvalidInputError(f"tensor {min(missing)} is in output_ports, but no op has it.")
        unread = self._tensors.keys() - {id for op in ops for id in op.inputs}
        # An unknown field may refer to an op or a tensor by id, so such an id must stay part of the key.
        for id in self._possible_ids & self._tensors.keys():
            self._tensors[id] = self._tensors[id]._replace(details=f"{self._tensors[id].details} #{id}")
        ops = [
            replace(op, details=f"{op.details} #{op.id}") if op.id in self._possible_ids else op for op in ops
        ]
        return Graph(
            version=version,
            engine=engine,
            details=details,
            ops=ops,
            tensors=self._tensors,
            producers=_producers(ops),
            outputs=ports | unread,
        )

    def _ops(self, listed: list[Any]) -> list[Op]:
        ops: dict[int, Op] = {}
        for index, fields in enumerate(listed):
            try:
                op = self._op(fields)
            except InvalidInputError as error:
                raise error.at(_location("op", fields, f"graph[{index}]")) from None
            if ops.setdefault(op.id, op) is not op:
                raise InvalidInputError(f"op {op.id}: two ops have this id. Give each its own.")
        if not ops:
            raise InvalidInputError("the graph has no ops.")
        return list(ops.values())

    def _op(self, op: Any) -> Op:
        unknown = self._unknown_fields(
            op, required=("id", "kind", "inputs", "outputs"), optional=("name", "attrs")
        )
        attributes = ""
        for name, attribute in sorted(_object("attrs", op.get("attrs", {})).items()):
            with errors_at(f"attribute {excerpt(name)}"):
                attributes += self._attribute(name, attribute)
        inputs, outputs = self._tensor_ids(op, "inputs"), self._tensor_ids(op, "outputs")
        return Op(
            id=_id("id", op["id"]),
            kind=_kind(op["kind"]),
            details=attributes + unknown,
            inputs=inputs,
            outputs=outputs,
        )

    def _attribute(self, name: str, attribute: Any) -> str:
        if name in _PROCESS_LOCAL_ATTRIBUTES:
            return ""
        unknown = self._unknown_fields(attribute, required=("type", "value"))
        type_name, value = attribute["type"], attribute["value"]
        if not isinstance(type_name, str) or not _LOWER_CASE_WORD.fullmatch(
            element := type_name.removesuffix("[]")
        ):
            raise InvalidInputError(
                f"type is {_describe_value(type_name)}, but must be in lower case, as in f32 or s64[]."
            )
        _check_unicode("its name", name)
        if name != name.lower():
            raise InvalidInputError("oneDNN writes an attribute's name in lower case.")
        if element not in _ELEMENTS:
            text = self._verbatim(value)
        elif element == type_name:
            text = _ELEMENTS[element]("value", value)
        else:
            text = f"[{','.join(_ELEMENTS[element]('each value', item) for item in _list('value', value))}]"
        return (
            f" {name if _LOWER_CASE_WORD.fullmatch(name) else json.dumps(name)}={type_name}:{text}{unknown}"
        )

    def _tensor_ids(self, op: dict[str, Any], side: str) -> tuple[int, ...]:
        ids = []
        for position, tensor in enumerate(_list(side, op[side])):
            try:
                ids.append(self._tensor(tensor))
            except InvalidInputError as error:
                raise error.at(_location("tensor", tensor, f"{side}[{position}]")) from None
        return tuple(ids)

    def _tensor(self, fields: Any) -> int:
        unknown = self._unknown_fields(
            fields, required=("id", "dtype", "shape", "stride", "layout_type"), optional=("property_type",)
        )
        id = _id("id", fields["id"])
        layout = _word(fields, "layout_type")
        if layout == "opaque":
            raise InvalidInputError(
                "its layout is opaque, which has no name outside its process. Compile with a strided one."
            )
        property_type = _word(fields, "property_type") if "property_type" in fields else "undef"
        tensor = Tensor(
            _word(fields, "dtype") + _sizes(fields, "shape"),
            f"{layout}{_sizes(fields, 'stride')} {property_type}{unknown}",
        )
        if (earlier := self._tensors.setdefault(id, tensor)) != tensor:
            raise InvalidInputError(
                f"it is {excerpt(' '.join(tensor))} here, but {excerpt(' '.join(earlier))} earlier. "
                "Describe it one way."
            )
        return id

    def _unknown_fields(
        self, value: Any, *, required: Collection[str], optional: Collection[str] = ()
    ) -> str:
        """Check that an object has its required fields, and return its unknown fields as text."""
        fields = _object("it", value)
        others = {name: fields[name] for name in fields if name not in required and name not in optional}
        for name in others:
            if (known := name.strip().lower()) in required or known in optional:
                raise InvalidInputError(f"the field {excerpt(name)} must be spelled {known!r}.")
        for name in required:
            if name not in fields:
                raise InvalidInputError(f"it has no field {name!r}.")
        return f" {self._verbatim(others)}" if others else ""

    def _verbatim(self, value: Any) -> str:
        """Return a value of unknown meaning as JSON, and note the numbers in it, which may be ids."""
        pending = [(value, 1)]
        while pending:
            item, depth = pending.pop()
            if isinstance(item, dict | list):
                self._limits.check_nesting(depth)
                members = item if isinstance(item, list) else _object("a field", item).values()
                pending += [(member, depth + 1) for member in members]
        _check_unicode("a field", json.dumps(value, ensure_ascii=False))
        text = json_result.canonical_json(value)
        self._possible_ids.update(map(int, _NUMBER.findall(text)))
        return text


def _producers(ops: list[Op]) -> dict[int, Op]:
    producers: dict[int, Op] = {}
    for op in ops:
        for id in op.outputs:
            if id in producers:
                raise InvalidInputError(
                    f"tensor {id} is written twice, by op {producers[id].id} and op {op.id}. "
                    "Give each output its own id."
                )
            producers[id] = op
    return producers


def _location(noun: str, fields: Any, position: str) -> str:
    if not isinstance(fields, dict) or not _is_id(fields.get("id")):
        return position
    name = fields.get("name")
    return f"{noun} {fields['id']}" + (f" ({excerpt(name)})" if name and isinstance(name, str) else "")


def _describe_value(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a list" if isinstance(value, list) else "an object"
    return json.dumps(value)[:60]


def _object(what: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InvalidInputError(f"{what} is {_describe_value(value)}, but must be an object.")
    if isinstance(value, dump_json.ObjectWithRepeatedField):
        raise InvalidInputError(f"{what} has {excerpt(value.repeated)} twice. Remove one.")
    return value


def _list(what: str, value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise InvalidInputError(f"{what} is {_describe_value(value)}, but must be a list.")
    return value


def _is_id(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**64


def _id(what: str, value: Any) -> int:
    if not _is_id(value):
        raise InvalidInputError(
            f"{what} must be a whole number from 0 to 2^64 - 1, not {_describe_value(value)}."
        )
    return int(value)


def _word(fields: dict[str, Any], name: str) -> str:
    if not isinstance(word := fields[name], str) or not _LOWER_CASE_WORD.fullmatch(word):
        raise InvalidInputError(f"{name} is {_describe_value(word)}, but must be one word in lower case.")
    return word


def _kind(kind: Any) -> str:
    if not isinstance(kind, str) or not _KIND.fullmatch(kind):
        raise InvalidInputError(f"kind is {_describe_value(kind)}, but must be one word, as in MatMul.")
    if (known := _KINDS.get(kind.lower(), kind)) != kind:
        raise InvalidInputError(f"kind is {_describe_value(kind)}, but oneDNN spells it {known}.")
    return kind


def _sizes(fields: dict[str, Any], name: str) -> str:
    sizes = (_s64(f"each of {name}", size) for size in _list(name, fields[name]))
    return f"[{','.join(sizes)}]".replace(str(_UNKNOWN), "?")


def _flag(what: str, value: Any) -> str:
    if value not in (0, 1, "false", "true"):
        raise InvalidInputError(f'{what} must be 0, 1, "false" or "true", not {_describe_value(value)}.')
    return "true" if value in (1, "true") else "false"


def _s64(what: str, value: Any) -> str:
    if type(value) is not int or not -(2**63) <= value < 2**63:
        raise InvalidInputError(f"{what} must be a whole number of 64 bits, not {_describe_value(value)}.")
    return str(value)


def _f32(what: str, value: Any) -> str:
    """Format a float32 with the fewest digits that identify it, but at least the six that oneDNN prints."""
    if type(value) not in (int, float):
        raise InvalidInputError(f"{what} must be a number, not {_describe_value(value)}.")
    try:
        bits = struct.pack("<f", float(value))
    except OverflowError:
        raise InvalidInputError(
            f"{what} must fit a float32, which {_describe_value(value)} does not."
        ) from None
    (rounded,) = struct.unpack("<f", bits)
    if not math.isfinite(rounded):
        return str(rounded)
    texts = (f"{rounded:.{digits}g}" for digits in range(6, 10))
    return next(text for text in texts if struct.pack("<f", float(text)) == bits)


def _string(what: str, value: Any) -> str:
    if not isinstance(value, str):
        raise InvalidInputError(f"{what} must be a string, not {_describe_value(value)}.")
    _check_unicode(what, value)
    return json.dumps(value)


def _check_unicode(what: str, text: str) -> None:
    """Refuse invalid bytes in text that becomes part of the key. Only an op's name may hold them."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InvalidInputError(f"{what} is not UTF-8. Save the dump as UTF-8.") from None


_ELEMENTS: dict[str, Callable[[str, Any], str]] = {"bool": _flag, "s64": _s64, "f32": _f32, "string": _string}
