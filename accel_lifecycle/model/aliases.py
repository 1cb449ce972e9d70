"""Names what stands for Nova's PCI aliases and classes, once their cards are ours."""

import collections
from collections.abc import Mapping
import hashlib
import re

from accel_lifecycle.model import traits

KEY = 'pci_passthrough:alias'
#: Its name in messages.
NOVAS_PASSTHROUGH = "Nova's PCI passthrough"
#: The values of an alias's ``numa_policy``, the strictest first, and Nova's default.
NUMA_POLICIES = 'required', 'legacy', 'socket', 'preferred'
DEFAULT_NUMA_POLICY = 'legacy'

_PLAIN_NAME = re.compile('[a-z0-9]+(-[a-z0-9]+)*')
_LONGEST_NAME = 200


def in_flavor(extra_specs: Mapping[str, str]) -> dict[str, int]:
    """Return how many of each alias a flavor asks for, less what Nova would refuse."""
    found: collections.Counter[str] = collections.Counter()
    for item in str(extra_specs.get(KEY, '')).split(','):
        name, _, count = (each.strip() for each in item.partition(':'))
        if re.fullmatch(r'\+?[0-9]{1,6}', count):
            found[name] += int(count)
    return dict(+found)


def spell(amounts: Mapping[str, int]) -> str:
    """Return the aliases as a flavor has them."""
    return ','.join(f'{name}:{count}' for name, count in amounts.items())


def trait(alias: str) -> str:
    """Return the trait of the cards that an alias selected."""
    return _trait('ALIAS', alias)


def companion_trait(alias: str) -> str:
    """Return the trait of the cards whose companion, such as audio, it selected."""
    return _trait('COMPANION', alias)


def policy_trait(alias: str, policy: str) -> str:
    """Return the trait of the cards that it selected with that ``numa_policy``."""
    return _trait(f'NUMA_{policy}', alias)


def direct_class(novas: str) -> str:
    """Return the class that takes the place of one of Nova's own PCI providers.

    It must differ, or a direct flavor could land there and get no device.
    """
    return f'CUSTOM_DIRECT_{novas.removeprefix("CUSTOM_")}'[:255]


def _trait(kind: str, alias: str) -> str:
    """Return a trait that no other alias has. An unusual name gets a digest."""
    name = traits.custom(kind, alias)[:_LONGEST_NAME]
    if len(name) < _LONGEST_NAME and _PLAIN_NAME.fullmatch(alias):
        return name
    digest = hashlib.sha256(alias.encode(errors='surrogatepass')).hexdigest()
    return f'{name}__{digest[:6].upper()}'
