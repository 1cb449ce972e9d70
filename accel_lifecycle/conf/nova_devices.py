"""The devices that Nova's ``[pci]`` and ``[devices]`` groups make Nova's own."""

from collections.abc import Callable, Iterable, Iterator, Mapping
import contextlib
import dataclasses
import json
import re
from typing import Any

from accel_lifecycle.conf import files
from accel_lifecycle.model.address import AddressPattern, PciAddress
from accel_lifecycle.model.offer import Identity


@dataclasses.dataclass(frozen=True)
class PciRule:
    """One entry of Nova's ``[pci] device_spec``."""

    has_address: Callable[[PciAddress], bool]
    #: An entry that names one physical function also selects its VFs.
    exact: PciAddress | None
    vendor_id: str
    product_id: str
    devname: str

    def has_ids(self, identity: Identity) -> bool:
        return self.vendor_id in ('*', identity.vendor_id) and (
            self.product_id in ('*', identity.product_id)
        )


@dataclasses.dataclass(frozen=True)
class NovaDevices:
    pci: tuple[PciRule, ...] = ()
    mdev_parents: frozenset[str] = frozenset()
    #: Nova takes every parent that supports this type.
    default_mdev_type: str = ''

    @classmethod
    def parse(
        cls, pci_specs: Iterable[str], mdev_types: Mapping[str, Iterable[str]]
    ) -> 'NovaDevices':
        """Read the values as Nova does. One that Nova would refuse owns nothing."""
        parents = {name: list(addresses) for name, addresses in mdev_types.items()}
        return cls(
            tuple(rule for spec in pci_specs for rule in _rules(spec)),
            frozenset(a.lower() for addresses in parents.values() for a in addresses),
            next((name for name, addresses in parents.items() if not addresses), ''),
        )

    @classmethod
    def from_sections(cls, sections: files.Sections) -> 'NovaDevices':
        def last_list(section: str, *names: str) -> list[str]:
            options = sections.get(section.lower(), {})
            values = [value for name in names for value in options.get(name, [])]
            items = values[-1].split(',') if values else []
            return [item.strip() for item in items if item.strip()]

        pci = sections.get('pci', {})
        return cls.parse(
            # oslo.config adds up the values of all three names.
            [
                *pci.get('device_spec', []),
                *pci.get('passthrough_whitelist', []),
                *sections.get('default', {}).get('pci_passthrough_whitelist', []),
            ],
            {
                name: last_list(f'mdev_{name}', 'device_addresses')
                or last_list(f'vgpu_{name}', 'device_addresses')
                for name in last_list(
                    'devices', 'enabled_vgpu_types', 'enabled_mdev_types'
                )
            },
        )


def _rules(spec: str) -> Iterator[PciRule]:
    with contextlib.suppress(
        ValueError, TypeError, AttributeError, OverflowError, RecursionError, re.error
    ):
        loaded = json.loads(spec)
        for entry in loaded if isinstance(loaded, list) else [loaded]:
            yield _rule(entry)


def _rule(entry: dict[str, Any]) -> PciRule:
    vendor_id, product_id = (
        text if (text := entry.get(key, '*').strip()) == '*' else f'{int(text, 16):04x}'
        for key in ('vendor_id', 'product_id')
    )
    devname = entry.get('devname', '')
    address = entry.get('address') or '*'
    if isinstance(address, str):
        pattern = AddressPattern.parse(address if ':' in address else f':{address}')
        return PciRule(pattern.matches, pattern.exact, vendor_id, product_id, devname)

    patterns = [
        re.compile(address.get(key, '.*'))
        for key in ('domain', 'bus', 'slot', 'function')
    ]

    def has_address(candidate: PciAddress) -> bool:
        return all(map(re.match, patterns, candidate.hex_fields))

    exact = None
    with contextlib.suppress(ValueError):
        exact = PciAddress.parse('{}:{}:{}.{}'.format(*(p.pattern for p in patterns)))
    return PciRule(has_address, exact, vendor_id, product_id, devname)
