"""RDMA devices, and their node descriptions as rdma-ndd writes them."""

import re

from accel_lifecycle.host import sysfs

MAX_BYTES = 63


def devices(sysfs_root: str) -> list[str]:
    return sysfs.entries(f'{sysfs_root}/class/infiniband')


def node_desc_path(sysfs_root: str, device: str) -> str:
    return f'{sysfs_root}/class/infiniband/{device}/node_desc'


def describe(template: str, hostname: str, device: str) -> str:
    """Fill in ``%h`` and ``%d``. Any other ``%x`` gives nothing, even ``%%``."""
    values = {'%h': hostname.partition('.')[0], '%d': device}
    text = re.sub('%.?', lambda match: values.get(match[0], ''), template)
    return text.encode(errors='replace')[:MAX_BYTES].decode(errors='ignore')
