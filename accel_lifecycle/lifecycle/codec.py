"""Frozen values to JSON and back. Decoding accepts nothing but the exact shape."""

from collections.abc import Mapping
import dataclasses
import enum
import reprlib
import types
import typing
from typing import Any, TypeVar

from accel_lifecycle.model.address import PciAddress

T = TypeVar('T')


def encode(value: Any) -> Any:
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, PciAddress):
        return str(value)
    if isinstance(value, Mapping):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, frozenset | tuple):
        return [
            encode(i) for i in (value if isinstance(value, tuple) else sorted(value))
        ]
    return {f.name: encode(getattr(value, f.name)) for f in dataclasses.fields(value)}


def decode(shape: type[T], data: object) -> T:
    """Raise ValueError unless ``data`` is what :func:`encode` makes of a ``shape``."""
    return typing.cast(T, _decode(shape, data))


def _decode(shape: Any, data: Any) -> Any:
    origin, args = typing.get_origin(shape), typing.get_args(shape)
    if origin is types.UnionType:
        return None if data is None else _decode(args[0], data)
    if origin in (tuple, frozenset):
        return origin(_decode(args[0], item) for item in _expect(list, data))
    if origin is Mapping:
        return {
            key: _decode(args[1], item) for key, item in _expect(dict, data).items()
        }
    if shape is PciAddress:
        return PciAddress.parse(_expect(str, data))
    if issubclass(shape, enum.Enum):
        return shape(_expect(str, data))
    if shape in (str, int, bool):
        return _expect(shape, data)
    fields = {field.name: field.type for field in dataclasses.fields(shape)}
    if odd := fields.keys() ^ _expect(dict, data).keys():
        raise ValueError(f'missing or unknown fields: {reprlib.repr(sorted(odd))}')
    return shape(**{name: _decode(fields[name], data[name]) for name in fields})


def _expect(kind: type, data: Any) -> Any:
    if type(data) is not kind:
        raise ValueError(f'{reprlib.repr(data)} is not a {kind.__name__}')
    return data
