"""tf.train.Example, through protobuf and a descriptor of our own."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from episodio.containers import wire
from episodio.model.errors import field_error

ListKind: TypeAlias = Literal["bytes_list", "float_list", "int64_list"]
_DTYPES = {"float_list": np.float32, "int64_list": np.int64}
_WORTH_SPARING = 1 << 17  # Bytes, for protobuf to copy.
_HELD_BYTES = 32 << 20  # Of an Example in the making.


@cache
def _message(name: str) -> Any:
    from google.protobuf import message_factory

    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(name))


@cache
def _pool() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool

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
    return pool


class _BytesInPlace(Sequence[bytes]):
    """A long list's items, each copied out of the record when it is wanted."""

    def __init__(self, items: list[memoryview]) -> None:
        self._items = items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, position: Any) -> Any:
        return bytes(self._items[position])


def _entry(stored: memoryview) -> tuple[str, Any]:
    if len(stored) > _WORTH_SPARING:
        match wire.members(stored):
            case [1, 2], [key, feature] if bytes(feature[:1]) == b"\n" and len(lists := wire.repeated(feature)) == 1:
                name = _message("Entry").FromString(wire.heading(1, len(key)) + key).key
                return name, _BytesInPlace(wire.repeated(lists[0]))
    entry = _message("Entry").FromString(stored)
    return entry.key, entry.value


class Example:
    def __init__(self, payload: bytes) -> None:
        if len(payload) > _WORTH_SPARING:
            with suppress(wire.OtherFraming):
                entries = (entry for part in wire.repeated(memoryview(payload)) for entry in wire.repeated(part))
                self._features = dict(map(_entry, entries))
                return
        self._features = {entry.key: entry.value for entry in _message("Example").FromString(payload).features.feature}

    def __contains__(self, key: str) -> bool:
        return key in self._features

    def keys(self) -> list[str]:
        return list(self._features)

    def kind(self, key: str) -> ListKind | None:
        if key not in self._features:
            raise field_error(key, "is missing from the record. Check that the files belong to this dataset.")
        if isinstance(self._features[key], _BytesInPlace):
            return "bytes_list"
        return next((member.name for member, _ in self._features[key].ListFields()), None)

    def values(self, key: str, kind: ListKind) -> Sequence[Any]:
        """The stored list, not copied."""
        if (found := self.kind(key)) not in (kind, None):
            raise field_error(key, f"is stored as a {found}, where a {kind} is declared. Correct the schema.")
        feature = self._features[key]
        return feature if isinstance(feature, _BytesInPlace) else getattr(feature, kind).value

    def array(self, key: str, kind: ListKind) -> np.ndarray:
        return np.array(self.values(key, kind), _DTYPES[kind])


def serialise(features: Mapping[str, tuple[ListKind, Iterable[Any]]]) -> bytes:
    """Each list comes in pieces, which are joined."""
    example = _message("Example")()
    for key, (kind, pieces) in features.items():
        stored = getattr(example.features.feature.add(key=key).value, kind)
        stored.SetInParent()
        for values in pieces:
            stored.value.extend(values.tolist() if isinstance(values, np.ndarray) else values)
    return example.SerializeToString()


class _Spilt(NamedTuple):
    """Items of a list of bytes, serialised in a file."""

    start: int
    size: int


class Draft:
    """An Example in the making. The bytes of a large one wait in a nameless file in `folder`."""

    def __init__(self, folder: Path | None = None) -> None:
        self.lists: dict[str, tuple[ListKind, list[Any]]] = {}
        self._folder, self._held = folder, 0
        self._file: IO[bytes] | None = None

    def add(self, key: str, kind: ListKind, values: Any) -> None:
        self._held += sum(map(len, values)) if kind == "bytes_list" else 0
        if kind == "bytes_list" and self._held > _HELD_BYTES:
            from tempfile import TemporaryFile

            self._file = self._file or TemporaryFile(dir=self._folder)  # noqa: SIM115
            values = _Spilt(self._file.tell(), self._file.write(_serialised_items(values)))
        self.lists.setdefault(key, (kind, []))[1].append(values)

    def serialised(self) -> tuple[int, Iterable[bytes]]:
        """The size, and the bytes in blocks: those that `serialise` would give."""
        if self._file is None:
            return len(whole := serialise(self.lists)), [whole]
        blocks: list[bytes | _Spilt] = []
        for key, (kind, pieces) in self.lists.items():
            if kind != "bytes_list":
                blocks += map(bytes, wire.repeated(memoryview(serialise({key: (kind, pieces)}))))
                continue
            items = [piece if isinstance(piece, _Spilt) else _serialised_items(piece) for piece in pieces]
            blocks += _framed(1, [_message("Entry")(key=key).SerializeToString(), *_framed(2, _framed(1, items))])
        return _size(blocks := _framed(1, blocks)), self._read_back(self._file, blocks)

    def _read_back(self, file: IO[bytes], blocks: list[bytes | _Spilt]) -> Iterator[bytes]:
        with file:
            for block in blocks:
                if isinstance(block, _Spilt):
                    file.seek(block.start)
                yield file.read(block.size) if isinstance(block, _Spilt) else block


def _serialised_items(values: Iterable[bytes]) -> bytes:
    return _message("BytesList")(value=values).SerializeToString()


def _size(blocks: list[bytes | _Spilt]) -> int:
    return sum(block.size if isinstance(block, _Spilt) else len(block) for block in blocks)


def _framed(number: int, blocks: list[bytes | _Spilt]) -> list[bytes | _Spilt]:
    return [wire.heading(number, _size(blocks)), *blocks]
