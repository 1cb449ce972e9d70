"""``device_spec``: which cards Cyborg offers, and as what."""

from collections.abc import Callable, Iterable
import dataclasses
import difflib
import json
import re
import reprlib
from typing import Any

import os_resource_classes
import os_traits

from accel_lifecycle import errors
from accel_lifecycle.model import traits as trait_names
from accel_lifecycle.model.address import AddressPattern
from accel_lifecycle.model.flavor import is_accelerator_class
from accel_lifecycle.model.offer import Identity

MAX_LENGTH = 65536
MAX_BRACKETS = 4096
MAX_INSTANCES = 1024
_LONGEST_NAME = 255
_EXAMPLE = '{"address": "0000:84:00.0", "vgpu_types": ["nvidia-319"]}'


@dataclasses.dataclass(frozen=True, kw_only=True)
class DeviceSpec:
    address: AddressPattern = dataclasses.field(default_factory=AddressPattern)
    vendor_id: str = ''
    product_id: str = ''
    vgpu_types: tuple[str, ...] = ()
    max_instances: int = 0
    resource_class: str = ''
    traits: tuple[str, ...] = ()
    iommu_group: str = 'whole'
    bundle: str = ''

    def matches(self, identity: Identity) -> bool:
        return (
            self.address.matches(identity.address)
            and self.vendor_id in ('', identity.vendor_id)
            and self.product_id in ('', identity.product_id)
        )

    def names_type(self, *names: str) -> bool:
        """Whether ``vgpu_types`` has any of one type's ids and names."""
        return bool({*map(_fold, names)} & {*map(_fold, self.vgpu_types)})

    def capped(self, capacity: int) -> int:
        return min(capacity, self.max_instances or MAX_INSTANCES)


def parse(values: Iterable[str]) -> tuple[DeviceSpec, ...]:
    """Read the option's values. The most specific spec comes first, and wins."""
    specs = []
    for value in values:
        if not value.strip():
            continue
        try:
            specs += [_parse_spec(item) for item in _load(value)]
        except ValueError as error:
            shown = value if len(value) < 400 else f'{value[:400]}...'
            raise errors.ConfigError(
                f'[accel_lifecycle] device_spec = {shown}: {error}'
            ) from error
    _check_bundles(specs)
    return tuple(sorted(specs, key=_specificity, reverse=True))


def parse_id(value: object) -> str:
    """A vendor or product id as sysfs has it, without 0x. Any id is ''."""
    text = _text(value).lower().removeprefix('0x')
    if text == '*':
        return ''
    if not re.fullmatch('[0-9a-f]{4}', text):
        raise ValueError('is not an id. Use four hexadecimal digits, such as "10de"')
    return text


def _fold(name: str) -> str:
    return ' '.join(name.lower().split())


def _specificity(spec: DeviceSpec) -> tuple[int, ...]:
    fixed = sum(field != '*' for field in spec.address.fields)
    return fixed, bool(spec.product_id), bool(spec.vendor_id)


def _load(value: str) -> list[Any]:
    if len(value) > MAX_LENGTH or value.count('[') + value.count('{') > MAX_BRACKETS:
        raise ValueError('it is too long. Write one device_spec line for each spec.')
    try:
        loaded = json.loads(value, object_pairs_hook=_fold_keys)
    except RecursionError as error:
        raise ValueError(f'it is nested too deeply. Write it as {_EXAMPLE}') from error
    except json.JSONDecodeError as error:
        raise ValueError(
            f'it is not valid JSON ({error.msg} at character {error.pos + 1}). '
            f'Use straight double quotes, as in {_EXAMPLE}'
        ) from error
    return loaded if isinstance(loaded, list) else [loaded]


def _fold_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    folded = {}
    for key, value in pairs:
        if _fold(key) in folded:
            raise ValueError(f'the key {key!r} is there twice. Remove one.')
        folded[_fold(key)] = value
    return folded


def _parse_spec(item: object) -> DeviceSpec:
    if not isinstance(item, dict):
        raise ValueError(f'it is not a JSON object. Write it as {_EXAMPLE}')
    fields = {}
    for key, value in item.items():
        if key not in _PARSERS:
            close = difflib.get_close_matches(key, _PARSERS, n=1)
            hint = f'Did you mean {close[0]!r}? ' if close else ''
            raise ValueError(
                f'unknown key {key!r}. {hint}The keys are {", ".join(_PARSERS)}.'
            )
        try:
            fields[key] = _PARSERS[key](value)
        except ValueError as error:
            raise ValueError(f'{key} {reprlib.repr(value)} {error}.') from error
    if not fields.keys() & {'address', 'vendor_id', 'product_id'}:
        raise ValueError('it selects no card. Add address, vendor_id or product_id.')
    spec = DeviceSpec(**fields)
    modes = [spec.vgpu_types, spec.bundle, spec.iommu_group == 'each']
    if sum(map(bool, modes)) > 1:
        raise ValueError(
            'vgpu_types, bundle and "iommu_group": "each" exclude each other. Keep one.'
        )
    return spec


def _check_bundles(specs: list[DeviceSpec]) -> None:
    classes: dict[str, str] = {}
    for spec in specs:
        if spec.bundle and spec.resource_class:
            first = classes.setdefault(spec.bundle, spec.resource_class)
            if first != spec.resource_class:
                raise errors.ConfigError(
                    f'[accel_lifecycle] device_spec: bundle {spec.bundle!r} has both '
                    f'resource_class {first} and {spec.resource_class}. Keep one.'
                )


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError('is not text. Put a value in double quotes')
    return value.strip()


def _texts(value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        items: list[object] = [item for item in value.split(',') if item.strip()]
    else:
        items = value if isinstance(value, list) else [value]
    return tuple(str(item) if type(item) is int else _text(item) for item in items)


def _address(value: object) -> AddressPattern:
    try:
        return AddressPattern.parse(_text(value))
    except ValueError as error:
        reason = error if isinstance(value, str) and value.strip() else 'it is not text'
        raise ValueError(
            f'is malformed: {reason}. Write it as "0000:84:00.0" or "0000:84:*.*"'
        ) from error


def _vgpu_types(value: object) -> tuple[str, ...]:
    if not (types := _texts(value)):
        raise ValueError('is empty. Name a type, or remove the key')
    return types


def _max_instances(value: object) -> int:
    text = str(value).strip()
    if not re.fullmatch('[0-9]{1,4}', text) or not 1 <= int(text) <= MAX_INSTANCES:
        raise ValueError(f'is not usable. Give a number from 1 to {MAX_INSTANCES}')
    return int(text)


def _placement_name(text: str, standard: Iterable[str]) -> str:
    """As in Nova, a name that is not a standard one becomes a custom one."""
    if text.upper() in standard:
        return text.upper()
    name = trait_names.custom(re.sub('(?i)^custom_', '', text))
    if name == 'CUSTOM' or len(name) > _LONGEST_NAME or not text.isascii():
        raise ValueError(
            f'is not a name for Placement. Use up to {_LONGEST_NAME} of A-Z, 0-9 and _'
        )
    # A valid name stays as it was typed, runs of underscores included.
    valid = re.fullmatch('CUSTOM_[A-Z0-9_]{1,248}', text.upper())
    return text.upper() if valid else name


def _resource_class(value: object) -> str:
    name = _placement_name(_text(value), os_resource_classes.STANDARDS)
    if not is_accelerator_class(name):
        raise ValueError('is not an accelerator. Use VGPU, PGPU, FPGA or CUSTOM_NAME')
    return name


def _traits(value: object) -> tuple[str, ...]:
    traits = tuple(_placement_name(t, os_traits.get_traits()) for t in _texts(value))
    if 'OWNER_NOVA' in traits:
        raise ValueError("would pass Cyborg's card off as Nova's. Remove OWNER_NOVA")
    return traits


def _iommu_group(value: object) -> str:
    if (mode := _text(value).lower()) not in ('whole', 'each'):
        raise ValueError('is unknown. Use "whole" or "each"')
    return mode


_PARSERS: dict[str, Callable[[object], Any]] = {
    'address': _address,
    'vendor_id': parse_id,
    'product_id': parse_id,
    'vgpu_types': _vgpu_types,
    'max_instances': _max_instances,
    'resource_class': _resource_class,
    'traits': _traits,
    'iommu_group': _iommu_group,
    'bundle': lambda value: _placement_name(_text(value), ()),
}
