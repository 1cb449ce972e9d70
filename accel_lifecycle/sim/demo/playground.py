"""``demo --keep``: a cloud with something for each of the commands to find."""

from collections.abc import Callable
import contextlib
import os
import shlex
import sys
import time
from typing import TextIO
from urllib import parse
import uuid

from accel_lifecycle.sim import cloud as sim
from accel_lifecycle.sim.cloud import operator
from accel_lifecycle.sim.demo import (
    additions,
    controls,
    horizon,
    interruption,
    props,
    shells,
    timers,
)

_TICK = 0.2

_INSTRUCTIONS = """
compute1 and compute2 each have a T4 and an FPGA. One server is stopped, one has
failed and one waits for its move to be confirmed. compute1 has a foreign mdev,
and compute2 a leaked allocation. In another terminal:

  export OS_CLIENT_CONFIG_FILE={clouds} OS_CLOUD=demo
  export PATH={programs}:"$PATH"
  accel-lifecycle status
  accel-lifecycle why fpga.small
  accel-lifecycle audit
  openstack server create --flavor vgpu.small --image demo --wait mine
  openstack server list

To stand on a host, run the two exports in a new terminal, and then its login:

  . {compute1}
  sudo accel-lifecycle who compute1
  sudo accel-lifecycle audit

Nobody has set up compute3 and compute4. They are for your first boot.

Plain Nova:  . {compute3}
Cyborg:      . {compute4}

There is more to try, which docs/getting-started/demo.md describes:

{usage}
{dashboard}
"audit --fix --min-age 0" deletes the leak. Ctrl-C here removes the cloud.
"""
_DASHBOARD = """
Horizon is at {}
Log in as demo, who is an admin, or as tenant. Any password will do. The first
page takes a while.
"""


def keep(out: TextIO, checkpoint: Callable[[], None], dashboard: bool = False) -> None:
    """Run until ``checkpoint`` raises. Once all is ready, that is the normal end."""
    with sim.Cloud() as cloud, contextlib.ExitStack() as stack:
        operator.serve_images(cloud)
        _populate(cloud, checkpoint)
        additions.first_boot(cloud)
        remote, clock = controls.Controls(cloud), timers.Timers(cloud)
        clock.run_due()
        url = dashboard and stack.enter_context(horizon.running(cloud, checkpoint))
        paths = {
            'clouds': operator.write_clouds_yaml(cloud),
            'programs': f'{remote.programs}:{os.path.dirname(sys.executable)}',
            **{name: shells.install(host) for name, host in cloud.hosts.items()},
        }
        instructions = _INSTRUCTIONS.format(
            **{name: shlex.quote(str(path)) for name, path in paths.items()},
            usage=controls.USAGE,
            dashboard=_DASHBOARD.format(parse.urljoin(url, '/')) if url else '',
        )
        print(instructions, end='', file=out, flush=True)
        with contextlib.suppress(interruption.Interrupted):
            while True:
                checkpoint()
                time.sleep(_TICK)
                remote.serve()
                clock.run_due()


def _populate(cloud: sim.Cloud, checkpoint: Callable[[], None]) -> None:
    props.add_cyborg_hosts(cloud)
    first, second = cloud.hosts.values()
    vgpu = props.movable_flavor(cloud, 'vGPU', 'vgpu.small')
    fpga = props.movable_flavor(cloud, 'FPGA', 'fpga.small')

    def boot(flavor: str, host: sim.Host, name: str) -> sim.Server:
        checkpoint()
        return cloud.boot(flavor, host, name)

    boot(vgpu, first, 'render')
    boot(vgpu, second, 'notebook').stop()
    boot(vgpu, first, 'training').migrate(second)
    boot(fpga, first, 'encoder')
    crasher = boot(fpga, second, 'crasher')
    with (
        second.libvirt.tap.fail('domain.create'),
        contextlib.suppress(sim.OperationFailed),
    ):
        crasher.hard_reboot()

    first.machine.create_mdev(props.T4, props.VGPU_TYPE, str(uuid.uuid4()))
    card = cloud.placement.providers()[f'{second.name}_{props.T4}']
    leak = {
        'allocations': {card.uuid: {'resources': {'VGPU': 1}}},
        'consumer_generation': None,
        'consumer_type': 'INSTANCE',
        'project_id': sim.TENANT.project_id,
        'user_id': sim.TENANT.name,
    }
    cloud.placement.request('PUT', f'/allocations/{uuid.uuid4()}', leak)
