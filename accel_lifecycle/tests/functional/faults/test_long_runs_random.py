"""Seeded random operations, eight at a time. ACCEL_LIFECYCLE_LONG=1 makes it 1,000."""

import collections
import gc
import os
import random
import re
import sys
import threading
from unittest import mock

from accel_lifecycle.sim import cloud, hardware
from accel_lifecycle.state.ledger import Ledger
from accel_lifecycle.tests.functional import kinds, queries
from accel_lifecycle.tests.functional.kinds import FPGA, OTHER_T4, T4, TYPE

# isort: split
from nova.scheduler.client import report

LONG = os.environ.get('ACCEL_LIFECYCLE_LONG') == '1'
WORKERS = 8
# A round ends with every server deleted, so that rounds can be compared.
ROUNDS, OPERATIONS_EACH = (5, 25) if LONG else (1, 4)

NEXT = {
    'ACTIVE': [
        *('stop', 'hard_reboot', 'rebuild', 'rescue', 'shelve', 'suspend', 'delete'),
        *('migrate', 'migrate', 'resize', 'resize', 'live_migrate'),
    ],
    'SHUTOFF': ['start', 'delete'],
    'RESCUE': ['unrescue', 'delete'],
    'SUSPENDED': ['resume', 'delete'],
    'SHELVED_OFFLOADED': ['unshelve', 'delete'],
    'VERIFY_RESIZE': ['confirm', 'revert', 'revert', 'delete'],
    'ERROR': ['delete'],
}
# A cloud can be full, and some kinds refuse some operations. Nothing else may fail.
EXCUSES = (
    'No valid host',
    'have accelerators',
    'cannot be suspended',
    'cannot be live',
)
# The scheduler can put two sizes on one card of a pool, and the host then refuses one.
CLASH = re.compile(r'There is no room for [^\n]*CUSTOM_VGPU_GRID_(T4_8Q|T4_16Q|V100)')
CONFLICT_TRIES = 10

DIRECT_POOL = ('0000:83:00.0', '0000:84:00.0')
CYBORGS_POOL = '0000:85:00.0'
BUNDLE = ('0000:86:00.0', '0000:87:00.0')
DEVICE_SPEC = [
    kinds.VGPU_SPEC | {'address': OTHER_T4},
    kinds.FPGA_SPEC,
    kinds.BUNDLE_SPEC | {'reset': {'pci': True}},
    *(kinds.POOL_SPEC | {'address': address} for address in DIRECT_POOL),
    {
        'address': CYBORGS_POOL,
        'partitioning': 'equal',
        'vgpu_types': ['GRID V100-4Q', 'GRID V100-8Q'],
    },
]


class RandomOperationsTest(queries.TestCase):
    def test(self):
        self.addCleanup(setattr, self.cloud, 'timeout', self.cloud.timeout)
        self.cloud.timeout = 600
        self.outcomes, self.conflicts = collections.Counter(), []
        self.repeat_novas_writes_after_conflicts()
        hosts = [self.add_host_of_every_kind() for _ in range(2)]
        self.flavors = self.flavors_of_every_kind()
        # The collector would otherwise walk all of Nova's modules again and again.
        gc.freeze()
        self.addCleanup(gc.unfreeze)

        footprints = []
        for number in range(ROUNDS):
            workers = [
                self.in_background(self.work, number * WORKERS + worker)
                for worker in range(WORKERS)
            ]
            for worker in workers:
                worker.result()
            self.cloud.settle()
            kinds.wait_for_resets()
            self.assertTidy()
            self.assertOnlyClashesFailedSpawns()
            # A long run outlasts the time after which an agent counts as silent.
            for host in hosts:
                host.report()
            for host in hosts:
                self.assertEqual((), tuple(self.inspector(on=host).audit().findings))
            for server in self.cloud.servers():
                server.delete()
            kinds.wait_for_resets()
            self.assertTidy()
            footprints.append(self.footprint(hosts))

        self.assertEqual(ROUNDS * WORKERS * OPERATIONS_EACH, self.outcomes.total())
        self.assertGreater(self.outcomes['done'], self.outcomes.total() / 2)
        if LONG:
            counts = dict(self.outcomes, conflicts=len(self.conflicts))
            print(counts, *footprints, sep='\n', file=sys.stderr)
            # The first round fills Nova's caches.
            for name, settled in footprints[1].items():
                # A thread that is about to end shows in one round, and a leak in both.
                last = min(each[name] for each in footprints[-2:])
                self.assertLessEqual(last, settled * 1.1 + 2, name)

    def add_host_of_every_kind(self):
        host = self.cloud.add_host(
            *map(hardware.t4, (T4, OTHER_T4, *DIRECT_POOL)),
            hardware.v100(CYBORGS_POOL),
            *(hardware.gpu(address, '2bb5') for address in BUNDLE),
            hardware.inspur_fpga(FPGA),
            nova_vgpus={TYPE: [T4]},
            device_spec=DEVICE_SPEC,
        )
        self.repair(host)
        return host

    def flavors_of_every_kind(self):
        novas = {'resources1:VGPU': '1', 'trait1:OWNER_NOVA': 'required'}
        return [
            self.cloud.create_flavor(),
            self.cloud.create_flavor(novas),
            *(self.flavor(kind) for kind in kinds.ALL if kind != kinds.NOVA),
            *map(self.direct_flavor, (kinds.HALF, kinds.WHOLE, 'PGPU')),
            *(
                self.movable_flavor({f'resources:CUSTOM_VGPU_GRID_V100_{size}': '1'})
                for size in ('4Q', '8Q')
            ),
        ]

    def repeat_novas_writes_after_conflicts(self):
        """Let Nova repeat each write of allocations that meets a changed provider.

        Placement retries such a write inside one transaction. If it has raised the
        generation of one provider before another conflicts, every retry conflicts too,
        and it answers 409. Its clients are meant to try again, but Nova never does at
        the end of a migration, and elsewhere only three times, after long pauses.
        Our own writes get no such help, and a consumer's conflict is never repeated.
        """

        def repeating(send):
            def send_until_accepted(client, url, body, **options):
                is_novas = url.startswith('/allocations') and (
                    'global_request_id' in options
                )
                for _ in range(CONFLICT_TRIES):
                    reply = send(client, url, body, **options)
                    if not (is_novas and _is_providers_conflict(reply)):
                        break
                    self.conflicts.append(url)
                return reply

            return send_until_accepted

        client = report.SchedulerReportClient
        for name in ('put', 'post'):
            patch = mock.patch.object(client, name, repeating(getattr(client, name)))
            self.enterContext(patch)

    def work(self, number):
        chance = random.Random(number)
        # The first boots take the flavors in turn, from the pools' to the plain one.
        flavor = self.flavors[-1 - number % len(self.flavors)]
        server, shown = None, {}
        for _ in range(OPERATIONS_EACH):
            try:
                if chance.random() < 0.1:
                    self.repair(chance.choice(list(self.cloud.hosts.values())))
                if not shown:
                    server = self.cloud.boot(
                        chance.choice(self.flavors) if server else flavor
                    )
                elif (name := chance.choice(NEXT[shown['status']])) == 'resize':
                    others = set(self.flavors) - {shown['flavor']['original_name']}
                    server.resize(chance.choice(sorted(others)))
                else:
                    getattr(server, name)()
                self.outcomes.update(['done'])
            except (cloud.OperationFailed, cloud.Refused) as error:
                server = getattr(error, 'server', server)
                if any(excuse in str(error) for excuse in EXCUSES):
                    self.outcomes.update(['refused'])
                elif self.has_lost_a_clash(server, error):
                    self.outcomes.update(['clashed'])
                else:
                    raise
            # Each question to Nova's API costs a good part of an operation.
            shown = server.show()
            if shown.get('status') == 'ACTIVE':
                host = self.cloud.hosts[shown['OS-EXT-SRV-ATTR:host']]
                self.assertHasWhatItIsAllocated(server, host)

    def has_lost_a_clash(self, server, error):
        """After an attempt to reschedule, only the log has the reason."""
        if 'Exhausted all hosts' not in str(error):
            return CLASH.search(str(error))
        lines = self.cloud.logs()['nova'].splitlines()
        return any(CLASH.search(line) for line in lines if server.uuid in line)

    def assertOnlyClashesFailedSpawns(self):
        """A boot that fails on one host may start on the next, and show no error."""
        records = re.split(r'\n(?=\d{4}-)', self.cloud.logs()['nova'])
        failed = [each for each in records if 'Instance failed to spawn' in each]
        self.assertEqual([], [each for each in failed if not CLASH.search(each)])

    def assertHasWhatItIsAllocated(self, server, host):
        held = self.cloud.placement.get(f'/allocations/{server.uuid}')['allocations']
        cards = [each for each in held.values() if 'VCPU' not in each['resources']]
        guest = host.libvirt.guests()[server.uuid]
        self.assertTrue(guest.running)
        is_open = [host.machine.is_held(each.device) for each in guest.hostdevs]
        self.assertEqual([True] * len(cards), is_open, server)

    def footprint(self, hosts):
        for tap in (
            self.cloud.placement.tap,
            self.cloud.cyborg.tap,
            *(h.libvirt.tap for h in hosts),
        ):
            tap.forget_calls()
        gc.collect()
        with open('/proc/self/statm') as file:
            pages = int(file.read().split()[1])
        return {
            'memory_mb': pages * os.sysconf('SC_PAGE_SIZE') >> 20,
            'descriptors': len(os.listdir('/proc/self/fd')),
            'threads': threading.active_count(),
            'ledger_servers': sum(
                len(Ledger(h.state_path).read().servers) for h in hosts
            ),
        }


def _is_providers_conflict(reply):
    return (
        reply.status_code == 409
        and 'placement.concurrent_update' in reply.text
        and 'consumer generation conflict' not in reply.text
    )
