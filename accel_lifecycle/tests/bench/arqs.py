"""What a hard reboot costs Cyborg, with 10 ARQs in the project and with 1,000.

Stock Nova asks for the server's ARQs. For a movable server, we ask for each by UUID.
"""

import functools

from accel_lifecycle.sim import hardware
from accel_lifecycle.sim.cloud import TENANT
from accel_lifecycle.tests.bench import rows, servers
from accel_lifecycle.tests.functional import kinds

SIDE = f'{__package__}.cyborg_side'
SIZES = (10, 1000)


def measure(cloud):
    stock, ours = (
        cloud.add_host(
            hardware.inspur_fpga(kinds.FPGA), device_spec=[kinds.FPGA_SPEC], stock=stock
        )
        for stock in (True, False)
    )
    flavor = servers.cyborg_flavor(cloud, 'fpga', kinds.FPGA_GROUP)
    movable = cloud.create_flavor(kinds.movable_specs('fpga', kinds.FPGA_GROUP))
    pair = cloud.boot(flavor, stock), cloud.boot(movable, ours)
    cloud.cyborg.patch(f'{SIDE}:counting_statements')

    count, costs = len(pair), []
    for size in SIZES:
        _add_arqs(cloud, size - count)
        count = size
        costs.append([_statements(cloud, server) for server in pair])
    for side, target, (few, many) in zip(
        ('stock', 'ours'), (None, rows.NO_MORE), zip(*costs, strict=True), strict=True
    ):
        name = f'ARQ look-up, 1,000 ARQs against 10: {side}'
        yield rows.Row(name, 'SQL', few, many, target)


def _add_arqs(cloud, count):
    """Unbound ones, in the tenant's project: a listing loads no other's."""
    name = f'filler{count}'
    cloud.cyborg.create_profile(name, {'resources:FPGA': str(count)})
    body = {'device_profile_name': name}
    created = cloud.cyborg.request('POST', '/v2/accelerator_requests', body, TENANT)
    assert len(created['arqs']) == count


def _statements(cloud, server):
    so_far = functools.partial(cloud.cyborg.run, f'{SIDE}:statements')
    before = so_far()
    server.hard_reboot()
    return so_far() - before
