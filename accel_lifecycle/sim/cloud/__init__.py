"""A cloud of real Nova, Cyborg and Placement on simulated hosts.

It needs the ``demo`` extra, but no root, broker or database server::

    with Cloud() as cloud:
        host = cloud.add_host(
            hardware.t4('0000:04:00.0'), nova_vgpus={'nvidia-319': ['0000:04:00.0']}
        )
        server = cloud.boot(cloud.create_flavor({'resources:VGPU': '1'}))
        assert server.guest().mdevs == list(host.machine.mdevs())
        server.delete()

The cloud patches much of the interpreter that it runs in. Start one per process,
and ``reset()`` it between tests.
"""

from accel_lifecycle.sim import _concurrency  # noqa: F401

# isort: split
from accel_lifecycle.sim._runtime.channel import RemoteError
from accel_lifecycle.sim._runtime.keystone import ADMIN, NOVA, TENANT, User
from accel_lifecycle.sim.cloud._cloud import Cloud
from accel_lifecycle.sim.cloud._cyborg import Arq, Cyborg, Handle
from accel_lifecycle.sim.cloud._host import Host, HostConfig
from accel_lifecycle.sim.cloud._nova import Nova
from accel_lifecycle.sim.cloud._placement import Inventory, Placement, Provider
from accel_lifecycle.sim.cloud._server import OperationFailed, Server
from accel_lifecycle.sim.cloud._web import Api, Refused

__all__ = [
    'ADMIN',
    'NOVA',
    'TENANT',
    'Api',
    'Arq',
    'Cloud',
    'Cyborg',
    'Handle',
    'Host',
    'HostConfig',
    'Inventory',
    'Nova',
    'OperationFailed',
    'Placement',
    'Provider',
    'Refused',
    'RemoteError',
    'Server',
    'User',
]
