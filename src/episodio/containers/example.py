"""tf.train.Example, through protobuf and a descriptor of our own."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, Literal, TypeAlias

import numpy as np

from episodio.model.errors import DataError

ListKind: TypeAlias = Literal["bytes_list", "float_list", "int64_list"]
_DTYPES = {"float_list": np.float32, "int64_list": np.int64}


@cache
def _example_class() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    spec = descriptor_pb2.FieldDescriptorProto
    scalars = {"bytes": spec.TYPE_BYTES, "float": spec.TYPE_FLOAT, "int64": spec.TYPE_INT64, "string": spec.TYPE_STRING}
    # Features is a map upstream. A list of entries has the same bytes, and keeps the order that we give it.
    messages = {
        "BytesList": ["repeated bytes value"],
        "FloatList": ["repeated float value"],
        "Int64List": ["repeated int64 value"],
        "Feature": ["BytesList bytes_list", "FloatList float_list", "Int64List int64_list"],
        "Entry": ["string key", "Feature value"],
        "Features": ["repeated Entry feature"],
        "Example": ["Features features"],
    }
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for message_name, members in messages.items():
        message = file.message_type.add(name=message_name)
        for number, member in enumerate(members, 1):
            *repeated, kind, name = member.split()
            label = spec.LABEL_REPEATED if repeated else spec.LABEL_OPTIONAL
            added = message.field.add(name=name, number=number, label=label, type=scalars.get(kind, spec.TYPE_MESSAGE))
            if kind not in scalars:
                added.type_name = f".{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


class Example:
    def __init__(self, payload: bytes) -> None:
        self._features = {entry.key: entry.value for entry in _example_class().FromString(payload).features.feature}

    def __contains__(self, key: str) -> bool:
        return key in self._features

    def keys(self) -> list[str]:
        return list(self._features)

    def kind(self, key: str) -> ListKind | None:
        if key not in self._features:
            raise DataError(f"field {key} is missing from the record. Check that the files belong to this dataset.")
        return next((member.name for member, _ in self._features[key].ListFields()), None)

    def values(self, key: str, kind: ListKind) -> Sequence[Any]:
        """The stored list, not copied."""
        if (found := self.kind(key)) not in (kind, None):
            raise DataError(f"field {key} is stored as a {found}, where a {kind} is declared. Correct the schema.")
        return getattr(self._features[key], kind).value

    def array(self, key: str, kind: ListKind) -> np.ndarray:
        return np.array(self.values(key, kind), _DTYPES[kind])


def serialise(features: Mapping[str, tuple[ListKind, Iterable[Any]]]) -> bytes:
    """Each list comes in pieces, which are joined."""
    example = _example_class()()
    for key, (kind, pieces) in features.items():
        stored = getattr(example.features.feature.add(key=key).value, kind)
        stored.SetInParent()
        for values in pieces:
            stored.value.extend(values.tolist() if isinstance(values, np.ndarray) else values)
    return example.SerializeToString()
