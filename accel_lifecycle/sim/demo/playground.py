"""``demo --keep``: a cloud with something for each of the commands to find."""

from collections.abc import Callable
import contextlib
import shlex
import time
from typing import TextIO
import uuid

from accel_lifecycle.sim import cloud as sim
from accel_lifecycle.sim.cloud import operator
from accel_lifecycle.sim.demo import interruption, props

_TICK = 0.2
_TICKS_TO_A_REFRESH = 5
_TICKS_TO_A_PERIODIC_TASK = 50

_INSTRUCTIONS = """
The cloud has two hosts, each with a T4 and an FPGA. One server is stopped, one
has failed and one waits for its move to be confirmed. compute1 has a foreign
mdev, and compute2 a leaked allocation. In another terminal:

  export OS_CLIENT_CONFIG_FILE={clouds} OS_CLOUD=sim
  accel-lifecycle status
  accel-lifecycle why fpga.small
  accel-lifecycle audit

To be on compute1, and so see its sysfs, libvirt and ledger as well:

  HOST={host}
  export PATH="$HOST/usr/bin:$PATH" PYTHONPATH="$HOST/usr/bin"
  CONF="$HOST/etc/nova/nova.conf"
  accel-lifecycle who compute1 --config-file "$CONF"
  accel-lifecycle audit --config-file "$CONF"

"audit --fix --min-age 0" deletes the leak. Ctrl-C here removes the cloud.
"""


def keep(out: TextIO, checkpoint: Callable[[], None]) -> None:
    """Run until ``checkpoint`` raises. Once all is ready, that is the normal end."""
    with sim.Cloud() as cloud:
        _populate(cloud, checkpoint)
        _tend(cloud, 0)
        instructions = _INSTRUCTIONS.format(
            clouds=shlex.quote(str(operator.write_clouds_yaml(cloud))),
            host=shlex.quote(str(cloud.hosts['compute1'].folder)),
        )
        print(instructions, end='', file=out, flush=True)
        with contextlib.suppress(interruption.Interrupted):
            tick = 0
            while True:
                checkpoint()
                time.sleep(_TICK)
                _tend(cloud, tick := tick + 1)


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


def _tend(cloud: sim.Cloud, tick: int) -> None:
    """The simulated services have no timers of their own."""
    for host in cloud.hosts.values():
        if tick % _TICKS_TO_A_PERIODIC_TASK == 0:
            host.run_periodic_tasks('update_available_resource')
        if tick % _TICKS_TO_A_REFRESH == 0:
            operator.write_virsh(host)
            # Or the record of calls, which is for tests, would grow for ever.
            host.libvirt.tap.forget_calls()
