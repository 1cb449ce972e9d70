"""Parses ``device_spec``: which cards are offered, by whom, and as what."""

from collections.abc import Callable, Iterable, Iterator
import dataclasses
import difflib
import fnmatch
import functools
import itertools
import json
import re
import reprlib
from typing import Any
import unicodedata

import os_resource_classes

from accel_lifecycle import errors
from accel_lifecycle.model import traits as trait_names
from accel_lifecycle.model.address import AddressPattern, PciAddress
from accel_lifecycle.model.flavor import is_accelerator_class
from accel_lifecycle.model.offer import Identity
from accel_lifecycle.model.provider import Owner

MAX_LENGTH = 65536
MAX_BRACKETS = 4096
MAX_INSTANCES = 1024
#: Each partitioning, with the key that it needs.
PARTITIONINGS = {
    'fixed': '',
    'equal': 'vgpu_types',
    'mixed': 'vgpu_types',
    'mig': 'vgpu_types',
    'cards': 'bundle',
    'nvswitch': 'bundle',
}
#: Each value of ``vgpu_scheduler``, with NVML's number for it.
VGPU_SCHEDULERS = {'best_effort': 1, 'equal_share': 2, 'fixed_share': 3}
_LONGEST_NAME = 255
_WRONG_QUOTES = "'`\u2018\u2019\u201c\u201d\u201e"
_EXAMPLE = '{"address": "0000:84:00.0", "vgpu_types": ["nvidia-319"]}'


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reset:
    """The steps that reset a whole card between two guests, in this order."""

    pci: bool = False
    image: str = ''
    program: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class DeviceSpec:
    address: AddressPattern = dataclasses.field(default_factory=AddressPattern)
    vendor_id: str = ''
    product_id: str = ''
    vgpu_types: tuple[str, ...] = ()
    #: The one of a pool's types that it also gives for ``resources:VGPU``.
    default_type: str = ''
    max_instances: int = 0
    resource_class: str = ''
    traits: tuple[str, ...] = ()
    iommu_group: str = 'whole'
    bundle: str = ''
    owner: Owner = 'cyborg'
    partitioning: str = 'fixed'
    #: The ``bundle`` of cards that share a provider, yet go to guests separately.
    pooled_bundle: str = ''
    #: The module id of each GPU of an NVSwitch board, by its address.
    module_ids: tuple[tuple[str, int], ...] = ()
    reset: Reset | None = None
    #: Empty leaves the card's policy as it is.
    vgpu_scheduler: str = ''
    #: As the operator wrote it, for messages.
    line: str = dataclasses.field(default='', compare=False)

    def __str__(self) -> str:
        return f'device_spec = {self.line}'

    @property
    def is_chosen(self) -> bool:
        """Return whether the host chooses the card for each of its guests."""
        return self.owner == 'nova' or self.partitioning != 'fixed'

    @property
    def selector(self) -> tuple[object, ...]:
        return self.address.fields, self.vendor_id, self.product_id

    def matches(self, identity: Identity) -> bool:
        return (
            self.address.matches(identity.address)
            and self.vendor_id in ('', identity.vendor_id)
            and self.product_id in ('', identity.product_id)
        )

    def names_type(self, *names: str) -> bool:
        """Return whether ``vgpu_types`` has any of one type's ids and names."""
        return _matches(self.vgpu_types, names, self.partitioning != 'fixed')

    def is_name_of(self, entry: str, *names: str) -> bool:
        """Return whether an entry is one of the names. A pool's may have wildcards."""
        return _matches((entry,), names, self.partitioning != 'fixed')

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
            raise errors.ConfigError(
                f'[accel_lifecycle] device_spec = {_short(value)}: {error}'
            ) from error
    _check_bundles(specs)
    specs.sort(key=_specificity, reverse=True)
    for spec, winner in shadowed(specs):
        # Lines of Cyborg's fixed cards have always been accepted so. doctor names them.
        if spec.is_chosen or winner.is_chosen:
            raise errors.ConfigError(f'[accel_lifecycle] {why_unused(spec, winner)}')
    return tuple(specs)


def shadowed(specs: Iterable[DeviceSpec]) -> Iterator[tuple[DeviceSpec, DeviceSpec]]:
    """Yield each spec that can never select a card, with the one that wins."""
    exact: dict[object, DeviceSpec] = {}
    globs: list[DeviceSpec] = []
    for spec in dict.fromkeys(specs):
        covering = (other for other in globs if _covers(other, spec))
        if winner := exact.get(spec.selector) or next(covering, None):
            yield spec, winner
        elif any(isinstance(f, str) and f != '*' for f in spec.address.fields):
            globs.append(spec)
        exact.setdefault(spec.selector, winner or spec)


def why_unused(spec: DeviceSpec, winner: DeviceSpec) -> str:
    return (
        f'{spec} has no effect, since {winner} takes all of its cards. Merge the two '
        'lines, or give each its own addresses.'
    )


def parse_id(value: object) -> str:
    """Return a vendor or product id as sysfs has it, without 0x, or '' for any."""
    text = _text(value).lower().removeprefix('0x')
    if text == '*':
        return ''
    if not re.fullmatch('[0-9a-f]{4}', text):
        raise ValueError('is not an id. Use four hexadecimal digits, such as "10de"')
    return text


def _short(text: str) -> str:
    return text if len(text) < 400 else f'{text[:400]}...'


def _covers(wide: DeviceSpec, narrow: DeviceSpec) -> bool:
    return (
        wide.address.covers(narrow.address)
        and wide.vendor_id in ('', narrow.vendor_id)
        and wide.product_id in ('', narrow.product_id)
    )


@functools.lru_cache(maxsize=4096)
def _matches(entries: tuple[str, ...], names: tuple[str, ...], wildcards: bool) -> bool:
    """Return whether any entry is one of the names. Each reading of a card asks."""
    return any(
        fnmatch.fnmatchcase(name, entry.replace('[', '[[]'))
        if wildcards
        else name == entry
        for entry in map(_fold, entries)
        for name in map(_fold, names)
    )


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
            f'it is not valid JSON at character {error.pos + 1}. '
            f'{_json_advice(value, error)}'
        ) from error
    return loaded if isinstance(loaded, list) else [loaded]


def _json_advice(value: str, error: json.JSONDecodeError) -> str:
    """Return the fix for what stands where the parser stopped."""
    before, rest = value[: error.pos].rstrip(), value[error.pos :]
    if not rest:
        return 'It ends too early. Close each { and [, and indent any further line.'
    if rest[0] in _WRONG_QUOTES:
        return f'Use straight double quotes, as in {_EXAMPLE}'
    if not rest[0].isascii():
        name = unicodedata.name(rest[0], 'character').lower()
        return f'Delete the {name} (U+{ord(rest[0]):04X}) there, or type it as ASCII.'
    if rest.startswith(('#', ';', '//')):
        return 'A value cannot have a comment. Give that a line of its own.'
    # Newer versions of Python stop at the comma, and older ones after it.
    if re.match(r',\s*([]}]|$)', ',' * before.endswith(',') + rest):
        return 'Remove the comma after the last item.'
    if error.msg == 'Extra data' and re.match(r',?\s*{', rest):
        return 'Write one device_spec line for each object, or list them as [{}, {}].'
    return f'{error.msg.removesuffix(" at")} there. Write it as {_EXAMPLE}'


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
    spec = DeviceSpec(**fields, line=_short(json.dumps(item)))
    if conflict := next(_conflicts(spec), None):
        raise ValueError(conflict)
    if PARTITIONINGS[spec.partitioning] == 'bundle':
        return dataclasses.replace(spec, pooled_bundle=spec.bundle, bundle='')
    return spec


def _conflicts(spec: DeviceSpec) -> Iterator[str]:
    """Yield each way in which the keys of a spec do not go together."""
    if sum(map(bool, [spec.vgpu_types, spec.bundle, spec.iommu_group == 'each'])) > 1:
        yield (
            'vgpu_types, bundle and "iommu_group": "each" exclude each other. Keep one.'
        )
    others = {'cyborg': ['OWNER_NOVA'], 'nova': ['OWNER_CYBORG', trait_names.DEVICE]}
    for trait in (each for each in others[spec.owner] if each in spec.traits):
        yield (
            f"traits would give {spec.owner.title()}'s card the other owner's trait. "
            f'Remove {trait}.'
        )
    if spec.reset and spec.vgpu_types:
        yield 'a card that guests share cannot be reset between them. Remove reset.'
    if spec.reset and spec.reset.image and spec.owner == 'cyborg':
        yield (
            'Cyborg would not notice the image, and not program the card for its next '
            'guest. Remove the image from reset, or add "owner": "nova".'
        )
    if (needed := PARTITIONINGS[spec.partitioning]) and not getattr(spec, needed):
        yield f'partitioning {spec.partitioning} needs the key {needed}. Add that.'
    if needed == 'vgpu_types' and spec.resource_class:
        yield 'each type of a pool has a class of its own. Remove resource_class.'
    if spec.default_type and needed != 'vgpu_types':
        yield (
            'only a pool of vGPUs has a default_type. Remove it, or add '
            '"partitioning": "equal".'
        )
    if spec.default_type and spec.owner != 'nova':
        yield 'default_type is for flavors with no device profile. Add "owner": "nova".'
    is_board = spec.partitioning == 'nvswitch'
    if is_board and spec.resource_class:
        yield (
            'the classes of a board are named after its bundle. Remove resource_class.'
        )
    if is_board and len(f'{spec.bundle}_16') > _LONGEST_NAME:
        yield 'the bundle gives class names that are too long. Shorten it.'
    if spec.module_ids and not is_board:
        yield 'only partitioning nvswitch has module_ids. Remove them.'
    if spec.vgpu_scheduler and (spec.partitioning == 'mig' or not spec.vgpu_types):
        yield 'only a card of time-sliced vGPUs has a vgpu_scheduler. Remove that key.'


def _check_bundles(specs: list[DeviceSpec]) -> None:
    values: dict[tuple[str, str], str] = {}
    keys = 'resource_class', 'owner', 'partitioning'
    for spec, key in itertools.product(specs, keys):
        name, value = spec.bundle or spec.pooled_bundle, getattr(spec, key)
        if name and value and (first := values.setdefault((name, key), value)) != value:
            raise errors.ConfigError(
                f'[accel_lifecycle] {spec}: bundle {name!r} has both {key} {first} '
                f'and {value}. Keep one.'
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


def _default_type(value: object) -> str:
    types = _texts(value)
    if len(types) != 1 or {*'*?'} & {*types[0]}:
        raise ValueError('is not one type. Give its name or its id, with no wildcard')
    return ' '.join(types[0].split())


def _max_instances(value: object) -> int:
    text = str(value).strip()
    if not re.fullmatch('[0-9]{1,4}', text) or not 1 <= int(text) <= MAX_INSTANCES:
        raise ValueError(f'is not usable. Give a number from 1 to {MAX_INSTANCES}')
    return int(text)


def _placement_name(text: str, standard: Iterable[str]) -> str:
    """Return a standard name as it is, and any other as a custom one, as Nova does."""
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
    # It is slow to import, and few lines have traits.
    import os_traits

    return tuple(_placement_name(t, os_traits.get_traits()) for t in _texts(value))


def _module_ids(value: object) -> tuple[tuple[str, int], ...]:
    example = 'Write it as {"0000:86:00.0": 1, "0000:b8:00.0": 2}'
    if not isinstance(value, dict):
        raise ValueError(f'is not a JSON object. {example}')
    found: dict[str, int] = {}
    for key, number in value.items():
        try:
            address = str(PciAddress.parse(key))
        except ValueError as error:
            raise ValueError(
                f'has {key!r}, which is no PCI address. {example}'
            ) from error
        if not re.fullmatch('[1-9][0-9]?', text := str(number).strip()):
            raise ValueError(f'gives {address} no id from 1 to 99. {example}')
        if address in found or int(text) in found.values():
            raise ValueError(f'has {address} or its id twice. Give each GPU its own')
        found[address] = int(text)
    return tuple(sorted(found.items()))


def _reset(value: object) -> Reset | None:
    example = (
        'Write it as "pci", {"image": "/FILE"} or {"program": ["/FILE", "ARGUMENT"]}'
    )
    if isinstance(value, str) and _fold(value) == 'pci':
        return Reset(pci=True)
    if not isinstance(value, dict) or not value.keys() <= {'pci', 'image', 'program'}:
        raise ValueError(f'is unknown. {example}')
    pci, program = value.get('pci', False), value.get('program', [])
    images = [] if value.get('image') is None else [value['image']]
    words = program if isinstance(program, list) else [program]
    is_text = all(isinstance(each, str) and '\0' not in each for each in images + words)
    if not (is_text and isinstance(pci, bool)):
        raise ValueError(f'is malformed. {example}')
    if not all(path.startswith('/') for path in images + words[:1]):
        raise ValueError("names a file without its folder. Give the file's full path")
    reset = Reset(pci=pci, image=''.join(images), program=tuple(words))
    return None if reset == Reset() else reset


def _one_of(*choices: str) -> Callable[[object], str]:
    def parse_choice(value: object) -> str:
        if (choice := _text(value).lower()) not in choices:
            quoted = ' or '.join(f'"{each}"' for each in choices)
            raise ValueError(f'is unknown. Use {quoted}')
        return choice

    return parse_choice


_PARSERS: dict[str, Callable[[object], Any]] = {
    'address': _address,
    'vendor_id': parse_id,
    'product_id': parse_id,
    'vgpu_types': _vgpu_types,
    'default_type': _default_type,
    'max_instances': _max_instances,
    'resource_class': _resource_class,
    'traits': _traits,
    'iommu_group': _one_of('whole', 'each'),
    'bundle': lambda value: _placement_name(_text(value), ()),
    'owner': _one_of('cyborg', 'nova'),
    'partitioning': _one_of(*PARTITIONINGS),
    'module_ids': _module_ids,
    'reset': _reset,
    'vgpu_scheduler': _one_of(*VGPU_SCHEDULERS),
}
