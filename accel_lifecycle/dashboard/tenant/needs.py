"""Says which accelerators a flavor asks for, in words that a tenant knows."""

from collections.abc import Collection, Mapping, Sequence
import dataclasses
import re

from django.utils.translation import gettext as _

from accel_lifecycle.model import aliases, traits
from accel_lifecycle.model.allocation import Group
from accel_lifecycle.model.flavor import Flavor, groups_in, is_accelerator_class

_KINDS = {'VGPU': 'vGPU', 'PGPU': 'GPU', 'FPGA': 'FPGA', 'CUSTOM_PCI': 'PCI'}
# The custom classes that Nova, adopt and discover make for devices.
_DEVICE = re.compile('(DIRECT|PCI) |.+ X[0-9]+$')
# The traits that name a model, the most telling first. No other trait is shown.
_MODELS = (
    re.compile(f'{traits.MODEL_PREFIX}(.+)'),
    re.compile(f'CUSTOM_((?:{"|".join(traits.VENDOR_NAMES)})_[0-9A-F]{{4}})'),
    re.compile(f'CUSTOM_(?:FPGA|GPU)_({"|".join(traits.VENDOR_NAMES)})'),
)


@dataclasses.dataclass(frozen=True)
class Need:
    name: str
    amount: int = 1
    #: Empty for a PCI alias, and for a device profile that could not be read.
    resource_class: str = ''
    alias: str = ''

    def __str__(self) -> str:
        return f'{self.amount} \N{MULTIPLICATION SIGN} {self.name}'


def of_flavor(
    specs: Mapping[str, str], profiles: Mapping[str, Sequence[Group]]
) -> list[Need]:
    """Return the accelerators of a flavor's extra specs. Equal ones are added up."""
    # A bare-metal flavor asks for a whole node, by a custom class.
    if specs.get('resources:VCPU') == '0' and 'resources:PCPU' not in specs:
        return []
    groups, found = list(groups_in(specs).values()), []
    if profile := Flavor.parse(specs).cyborg_profile:
        groups += profiles.get(profile, ())
        if profile not in profiles:
            found.append(Need(_('device profile %s') % profile))
    found += [
        Need(name_of(name, group.required), amount, name)
        for group in groups
        for name, amount in group.resources.items()
        if is_accelerator_class(name)
    ]
    found += [
        Need(_('%s (PCI device)') % alias, amount, alias=alias)
        for alias, amount in aliases.in_flavor(specs).items()
    ]
    merged: dict[str, Need] = {}
    for need in found:
        before = merged[need.name].amount if need.name in merged else 0
        merged[need.name] = dataclasses.replace(need, amount=before + need.amount)
    return list(merged.values())


def name_of(resource_class: str, required: Collection[str] = ()) -> str:
    """Return a class's name, such as "GRID T4-4Q vGPU", with any model required."""
    if size := traits.type_in(frozenset({resource_class, *required})):
        return '-'.join(size.rsplit('_', 1)).replace('_', ' ') + ' vGPU'
    if resource_class not in _KINDS:
        name = resource_class.removeprefix('CUSTOM_').replace('_', ' ')
        # A tenant cannot see whether any other is a card's, or say a licence's.
        return name if _DEVICE.match(name) else _('%s (custom resource)') % name
    matches = (each.fullmatch(trait) for each in _MODELS for trait in sorted(required))
    model = next((match[1].replace('_', ' ') for match in matches if match), '')
    return f'{model} {_KINDS[resource_class]}'.lstrip()
