"""The traits that describe a device in Placement."""

import functools
import hashlib
import re

#: On the root provider of a host that runs our hooks.
HOST = 'CUSTOM_ACCEL_LIFECYCLE'
#: On the root provider of a host that keeps a drained card reserved.
DRAINS = 'CUSTOM_ACCEL_LIFECYCLE_DRAINS'
#: On every provider that one of our Cyborg drivers reports.
DEVICE = 'CUSTOM_ACCEL_LIFECYCLE_DEVICE'
#: Followed by the number of cards, on a unit of several.
UNIT_PREFIX = 'CUSTOM_UNIT_OF_'
#: Followed by a card's name. ``discover`` proposes one, and ``flavors`` goes by it.
MODEL_PREFIX = 'CUSTOM_MODEL_'
#: Followed by a size such as 48GB, on a GPU whose product id comes in several.
MEMORY_PREFIX = 'CUSTOM_GPU_MEMORY_'
#: Begins the trait of a vGPU type, and its class in a pool.
VGPU_PREFIX = 'CUSTOM_VGPU_'
#: Followed by how many of a provider's whole GPUs each NUMA node has, as in 4_4.
BY_NODE_PREFIX = 'CUSTOM_ACCEL_GPUS_BY_NODE_'
#: Followed by a class of NICs, of which each of those GPUs has one on its switch.
PAIRED_PREFIX = 'CUSTOM_ACCEL_PAIRED_WITH_'
#: The classes that ``discover`` proposes for the NICs that go with GPUs.
IB_CLASS, NIC_CLASS = 'CUSTOM_IB', 'CUSTOM_NIC'

NVIDIA = '10de'
_VENDORS = {
    '1002': 'AMD',
    '102b': 'MATROX',
    NVIDIA: 'NVIDIA',
    '10ee': 'XILINX',
    '19e5': 'HUAWEI',
    '1bd4': 'INSPUR',
    '8086': 'INTEL',
}
VENDOR_NAMES = tuple(_VENDORS.values())
_PLAIN_NAME = re.compile(r'[A-Z0-9]+( [A-Z0-9]+)*-[A-Z0-9]+')
_TWO_WORD_NAME = re.compile(r'(?:GRID|NVIDIA) ([A-Z0-9]+(?:-[A-Z0-9]+)*)')
_LONGEST_NAME = 200


@functools.lru_cache(maxsize=1024)
def custom(*words: str) -> str:
    """Join words into a valid custom trait or resource class."""
    return re.sub('[^A-Z0-9]+', '_', '_'.join(('CUSTOM', *words)).upper()).strip('_')


def vendor_name(vendor_id: str) -> str:
    return _VENDORS.get(vendor_id, vendor_id.upper())


def gpu_product(vendor_id: str, product_id: str) -> str:
    return custom(vendor_name(vendor_id), product_id)


def gpu(vendor_id: str, product_id: str) -> set[str]:
    return {custom('GPU', vendor_name(vendor_id)), gpu_product(vendor_id, product_id)}


def vgpu_type(name: str) -> str:
    """Return the trait of a vGPU type. Different names give different traits.

    A name of the usual shape can be read back from its trait. Any other gets a
    digest, after a double underscore that no usual name produces.
    """
    trait = custom('VGPU', name)
    if len(name) <= _LONGEST_NAME and _PLAIN_NAME.fullmatch(name):
        return trait
    digest = hashlib.sha256(name.encode(errors='surrogatepass')).hexdigest()
    return f'{trait[:_LONGEST_NAME]}__{digest[:8].upper()}'


@functools.lru_cache(maxsize=1024)
def vgpu_class(name: str) -> str:
    """Return the class of a vGPU type in a pool. Two names may give the same."""
    return (VGPU_PREFIX + re.sub('[^A-Z0-9]', '_', name.upper()))[:255]


def vgpu(vendor_id: str, product_id: str, name: str) -> set[str]:
    """Return all traits of a card that offers the named type."""
    found = gpu(vendor_id, product_id) | {vgpu_type(name)}
    # Cyborg's NVIDIA driver uses the name's second word. Keep its trait where
    # that word is the whole type, so that existing profiles carry on.
    match = _TWO_WORD_NAME.fullmatch(name)
    if match and vendor_id == NVIDIA and len(name) <= _LONGEST_NAME:
        found.add(custom('NVIDIA', product_id, match[1]))
    return found


def type_in(names: frozenset[str]) -> str:
    """Return the vGPU type that a provider's traits name."""
    found = sorted(
        t.removeprefix(VGPU_PREFIX) for t in names if t.startswith(VGPU_PREFIX)
    )
    return found[0].partition('__')[0] if found else ''
