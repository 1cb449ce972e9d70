"""Random operations on one host, among crashes, reboots, hot-plug and outages.

The host has a card of each sort. What Placement would let a server have is worked
out here from the cards' data sheets, not asked of the code under test.
"""

import collections
import contextlib
import dataclasses
import errno
import itertools
import logging
import tempfile
from unittest import mock
import uuid

from hypothesis import stateful
from hypothesis import strategies as st
import testtools

from accel_lifecycle import errors
from accel_lifecycle.model.condition import Fault
from accel_lifecycle.sim import hardware
from accel_lifecycle.sim.bench import Bench
from accel_lifecycle.tests.unit import base
from accel_lifecycle.tests.unit.compute import host
from accel_lifecycle.tests.unit.faults import settings
from accel_lifecycle.tests.unit.faults.killer import Killer

STEPS = 100_000 if settings.IS_LONG else 600
STEPS_OF_A_HOST = 50

NOVAS = '0000:01:00.0'
MDEV = '0000:02:00.0'
MDEV_VFS = '0000:03:00.0'
VENDOR_VFIO = '0000:04:00.0'
PLAIN_VFS = '0000:05:00.0'
WHOLE = '0000:06:00.0'
SHARED = '0000:07:00.0'
TOTALS = {
    NOVAS: 2,
    MDEV: 2,
    MDEV_VFS: 2,
    VENDOR_VFIO: 2,
    PLAIN_VFS: 2,
    WHOLE: 1,
    SHARED: 2,
}
TYPES = {NOVAS: 'nvidia-108', MDEV: 'nvidia-108', MDEV_VFS: 'nvidia-714'}
SPECS = (
    {'address': MDEV, 'vgpu_types': TYPES[MDEV]},
    {'address': MDEV_VFS, 'vgpu_types': TYPES[MDEV_VFS]},
    {'address': VENDOR_VFIO, 'vgpu_types': 'NVIDIA L40S-24Q', 'max_instances': 2},
    {'address': PLAIN_VFS, 'max_instances': 2},
    {'address': WHOLE},
    {'product_id': '22a3', 'iommu_group': 'each'},
)


def cards():
    switches = (
        hardware.FunctionSpec(
            address, '10de', '22a3', '0680', driver='nvswitch', iommu_group=SHARED
        )
        for address in (SHARED, '0000:08:00.0')
    )
    return (
        hardware.v100(NOVAS),
        hardware.v100(MDEV),
        hardware.a16(MDEV_VFS, vfs=3),
        hardware.l40s(VENDOR_VFIO, vfs=3),
        hardware.amd_mxgpu(PLAIN_VFS, vfs=2),
        hardware.gpu(WHOLE, audio=True),
        hardware.Card(*switches),
    )


@dataclasses.dataclass
class Server:
    card: str
    amount: int
    request: object
    #: Its move has begun, so it has no more right to Cyborg's devices here.
    has_left: bool = False


addresses = st.sampled_from(sorted(TOTALS))
choices = st.integers(0, 7)
amounts = st.sampled_from([1, 1, 2])
#: After how many changes an operation is killed, if at all.
crashes = st.sampled_from([None] * 12 + [*range(9)])


def pick(items, choice):
    return sorted(items)[choice % len(items)]


class Host(stateful.RuleBasedStateMachine):
    def __init__(self, counts):
        super().__init__()
        self.counts = counts
        self.cleanup = contextlib.ExitStack()
        self.bench = Bench(self.cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.machine, self.hypervisor = self.bench.machine, self.bench.hypervisor
        self.cleanup.enter_context(self.machine.intercept_writes())
        self.machine.plug(*cards())
        self.bench.configure(*SPECS, extra=host.HOOKS)
        self.clean = self.bench.snapshot()
        self.offers = {a: found.offer for a, found in self.bench.capacity().items()}
        self.host = host.ComputeHost(self.bench)
        self.killer = Killer(self.hypervisor)
        self.numbers = itertools.count()
        # Rules pick mdevs by name, and hypothesis must be able to replay them.
        names = (uuid.UUID(int=2**127 + number) for number in itertools.count())
        self.cleanup.enter_context(mock.patch('uuid.uuid4', names.__next__))

        self.servers = {}
        self.unplugged = {}
        #: The card of each vGPU that another tool made, by UUID or VF.
        self.foreign = {}
        #: What ends each fault that is still going on.
        self.faults = contextlib.ExitStack()
        #: The vGPUs that each server's guest last started with.
        self.given = {}
        #: For how many more operations libvirt is down.
        self.outage = 0
        #: How many operations there have been since the faults last stopped.
        self.attempts = 0

    # Operations

    @stateful.initialize(
        some=st.lists(addresses, min_size=3, max_size=8), borrows=st.booleans()
    )
    def boot_some(self, some, borrows):
        if borrows:
            self.make_a_foreign_vgpu(NOVAS, 0)
            self.boot(NOVAS, 2, None)
        for card in some:
            self.boot(card, 1, None)

    @stateful.rule(card=addresses, amount=amounts, crash=crashes)
    def boot(self, card, amount, crash):
        name = f'server-{next(self.numbers)}'
        if (server := self.schedule(name, card, amount)) and not self.start(
            name, server, crash
        ):
            self.delete_server(name, None)

    @stateful.precondition(lambda self: self.servers)
    @stateful.rule(choice=choices, crash=crashes)
    def hard_reboot(self, choice, crash):
        name = pick(self.servers, choice)
        if not self.servers[name].has_left:
            self.start(name, self.servers[name], crash)

    @stateful.precondition(lambda self: self.servers)
    @stateful.rule(choice=choices)
    def stop(self, choice):
        with contextlib.suppress(errors.HypervisorError):
            self.hypervisor.stop(pick(self.servers, choice))

    @stateful.precondition(lambda self: self.servers)
    @stateful.rule(choice=choices, crash=crashes)
    def move_away(self, choice, crash):
        self.leave(pick(self.servers, choice), crash)

    @stateful.precondition(lambda self: self.servers)
    @stateful.rule(choice=choices, card=addresses, amount=amounts, crash=crashes)
    def resize_or_revert(self, choice, card, amount, crash):
        name = pick(self.servers, choice)
        if self.leave(name, None) and (server := self.schedule(name, card, amount)):
            self.given.pop(name, None)
            if not self.start(name, server, crash):
                self.delete_server(name, None)

    @stateful.precondition(lambda self: self.servers)
    @stateful.rule(choice=choices, crash=crashes)
    def delete(self, choice, crash):
        self.delete_server(pick(self.servers, choice), crash)

    @stateful.rule(crash=crashes)
    def periodic_task(self, crash):
        self.attempt(self.host.repair, crash)

    # Faults

    @stateful.rule(crash=crashes)
    def reboot_the_host(self, crash):
        self.hypervisor.reboot()
        self.foreign.clear()
        self.given.clear()
        self.attempt(self.host.restart, crash)

    @stateful.rule(card=addresses)
    def unplug_or_plug(self, card):
        if card in self.unplugged:
            self.machine.plug(self.unplugged.pop(card))
            return
        self.unplugged[card] = self.machine.unplug(card)
        self.foreign = {key: on for key, on in self.foreign.items() if on != card}
        for name in self.servers_on(card):
            self.given.pop(name, None)

    @stateful.rule(card=st.sampled_from([*TYPES, VENDOR_VFIO]), choice=choices)
    def make_a_foreign_vgpu(self, card, choice):
        functions = self.machine.functions()
        parent = pick(
            [a for a in functions if functions[a].physfn == card] or [card], choice
        )
        # On a VF that we have claimed, nothing could tell it from our own.
        claimed = {claim.device.key for claim in self.bench.ledger.read().claims}
        with contextlib.suppress(OSError):
            if card in TYPES:
                name = base.uuid(next(self.numbers))
                self.machine.create_mdev(parent, TYPES[card], name)
                self.foreign[name] = card
            elif parent not in {*claimed, *self.foreign}:
                self.machine.set_vgpu_type(parent, 1155)
                self.foreign[parent] = card

    @stateful.precondition(lambda self: self.foreign)
    @stateful.rule(choice=choices)
    def remove_a_foreign_vgpu(self, choice):
        self.remove_foreign(pick(self.foreign, choice))

    @stateful.rule(operations=st.integers(1, 3))
    def stop_libvirt(self, operations):
        self.hypervisor.down, self.outage = True, operations

    @stateful.rule(
        target_name=st.sampled_from(['create', 'remove', 'current_vgpu_type']),
        times=st.integers(1, 8),
    )
    def make_a_driver_fail(self, target_name, times):
        fault = self.machine.fail_writes(target_name, errno.EIO, times)
        self.faults.callback(fault.cancel)

    @stateful.precondition(lambda self: self.vgpus())
    @stateful.rule(choice=choices)
    def open_a_vgpu_on_the_host(self, choice):
        with contextlib.suppress(OSError):
            holder = self.machine.hold(pick(self.vgpus(), choice), name='debugger')
            self.faults.callback(holder.close)

    # What must hold

    @stateful.invariant()
    def no_device_has_two_owners(self):
        self.counts['steps'] += 1
        functions = self.machine.functions()
        owners = collections.defaultdict(set)
        for claim in self.bench.ledger.read().claims:
            device = claim.device
            for name in (device.key, *(str(f.address) for f in device.functions)):
                group = functions[name].iommu_group if name in functions else name
                owners[group].add(claim.server)
        assert all(len(servers) == 1 for servers in owners.values()), owners

    @stateful.invariant()
    def none_is_taken_from_a_guest(self):
        vgpus = self.vgpus()
        for name, given in self.given.items():
            assert given <= vgpus, f'{name} has lost {given - vgpus}'

    @stateful.invariant()
    def nothing_foreign_is_removed(self):
        assert self.foreign.keys() <= self.vgpus()

    @stateful.precondition(lambda self: self.attempts)
    @stateful.rule()
    def once_faults_stop_one_reconcile_puts_everything_right(self):
        self.end_faults()
        self.confirm_moves_that_hold_an_empty_vf()
        self.host.repair()
        self.counts['recoveries'] += 1

        content = self.bench.ledger.read()
        assert content.servers <= self.servers.keys()
        # The domain that a move leaves behind may name a VF that another tool has used.
        for claim in set(content.claims) - set(content.held):
            assert claim.is_adopted and claim.device.key in self.foreign, claim
        keys = {claim.device.key for claim in content.claims}
        assert self.vgpus() <= {*keys, *self.foreign}
        assert self.hypervisor.definitions <= keys

        for card, found in self.bench.capacity().items():
            held = [claim for claim in content.claims if claim.device.card == card]
            true = TOTALS[card] - list(self.foreign.values()).count(card)
            if card == SHARED and held:
                true = len(held)
            assert found.offer.total == TOTALS[card], found
            assert found.allocatable == true, found

    def teardown(self):
        with self.cleanup:
            self.once_faults_stop_one_reconcile_puts_everything_right()
            for name in list(self.servers):
                self.delete_server(name, None)
            self.host.repair()
            self.nothing_foreign_is_removed()
            for key in list(self.foreign):
                self.remove_foreign(key)
            assert self.bench.snapshot() == self.clean

    # The rest of the cloud

    def schedule(self, name, card, amount):
        """Placement knows the totals and allocations, and may be behind on faults."""
        others = (self.servers[other] for other in self.servers_on(card) - {name})
        if amount + sum(s.amount for s in others if not s.has_left) > TOTALS[card]:
            return None
        if card == NOVAS:
            request = self.host.for_nova(name, card, TYPES[card], amount)
        else:
            request = self.host.for_cyborg(name, self.offers[card], amount)
        self.servers[name] = Server(card, amount, request)
        return self.servers[name]

    def start(self, name, server, crash):
        if not self.attempt(lambda: self.host.start(server.request), crash):
            return False
        domain = self.hypervisor.guests[name]
        devices = {*domain.mdevs, *(str(each.address) for each in domain.hostdevs)}
        assert len(devices) == server.amount * (2 if server.card == WHOLE else 1)
        self.given[name] = devices & self.vgpus()
        self.counts['starts'] += 1
        return True

    def leave(self, name, crash):
        server = self.servers[name]
        if server.card != NOVAS and not self.hypervisor.down:
            self.given.pop(name, None)
            server.has_left = True
        return self.attempt(lambda: self.host.leave(name), crash)

    def delete_server(self, name, crash):
        """If the driver fails it, the server stays, and may be deleted again."""
        self.given.pop(name, None)
        self.attempt(lambda: self.host.delete(name), crash)
        if name not in self.hypervisor.guests:
            del self.servers[name]

    def attempt(self, operation, crash):
        succeeded = False
        with self.killer.after(crash), contextlib.suppress(errors.Error):
            operation()
            succeeded = True
        if self.killer.has_killed:
            self.counts['crashes'] += 1
            self.host.restart()
        self.outage -= 1
        self.hypervisor.down = self.outage > 0
        self.attempts += 1
        return succeeded

    def end_faults(self):
        self.faults.close()
        self.hypervisor.down, self.outage, self.attempts = False, 0, 0
        while self.unplugged:
            self.machine.plug(self.unplugged.popitem()[1])
        # A VF stays set aside for some minutes after its last failure.
        for parent in self.bench.lifecycle.failures.counts():
            self.bench.lifecycle.failures.record_success(parent)
        # And a card on which starts have failed, for a pause.
        self.bench.lifecycle.health.end_backoff(TOTALS, *Fault)

    def confirm_moves_that_hold_an_empty_vf(self):
        """A VF stays with a domain that names it, since its vGPU may be made again."""
        for claim in self.bench.ledger.read().claims:
            server, key = self.servers.get(claim.server), claim.device.key
            is_empty = claim.device.card == VENDOR_VFIO and key not in self.foreign
            if claim.is_adopted and is_empty and server and server.has_left:
                self.delete_server(claim.server, None)

    def remove_foreign(self, key):
        # Nova's guests may borrow one, and a careful tool leaves that alone.
        if any(key in given for given in self.given.values()):
            return
        with contextlib.suppress(OSError):
            if self.foreign[key] == VENDOR_VFIO:
                self.machine.set_vgpu_type(key, 0)
            else:
                self.machine.remove_mdev(key)
            del self.foreign[key]

    def servers_on(self, card):
        return {name for name, server in self.servers.items() if server.card == card}

    def vgpus(self):
        return {*self.machine.mdevs(), *self.machine.vgpu_types()}


class StateMachineTest(testtools.TestCase):
    def test_the_invariants_hold(self):
        base.quicken(self)
        self.enterContext(mock.patch('tenacity.nap.time'))
        self.addCleanup(logging.disable, logging.NOTSET)
        logging.disable()
        counts = collections.Counter()
        while counts['steps'] < STEPS:
            stateful.run_state_machine_as_test(
                lambda: Host(counts),
                settings=settings.effort(20, 200, stateful_step_count=STEPS_OF_A_HOST),
            )
        if settings.IS_LONG:
            print(dict(counts))
        for event in ('starts', 'crashes', 'recoveries'):
            self.assertGreater(counts[event], 0)

    def test_a_hard_reboot_in_a_libvirt_outage_keeps_a_running_guests_claim(self):
        base.quicken(self)
        state = Host(collections.Counter())
        self.addCleanup(state.teardown)
        state.boot(MDEV_VFS, 1, None)
        claims = state.bench.ledger.read().claims
        state.stop_libvirt(3)
        state.unplug_or_plug(MDEV_VFS)
        state.unplug_or_plug(MDEV_VFS)

        state.hard_reboot(0, None)

        self.assertEqual(claims, state.bench.ledger.read().claims)

    def test_a_guest_that_keeps_part_of_its_group_gives_up_the_rest(self):
        base.quicken(self)
        state = Host(collections.Counter())
        self.addCleanup(state.teardown)
        state.boot(SHARED, 2, None)

        state.resize_or_revert(0, SHARED, 1, None)

        self.assertEqual(1, len(state.bench.ledger.read().claims))

    def test_a_vf_whose_foreign_vgpu_has_gone_is_held_until_its_domain_goes(self):
        base.quicken(self)
        state = Host(collections.Counter())
        self.addCleanup(state.teardown)
        state.boot(VENDOR_VFIO, 1, None)
        (vf,) = state.given['server-0']
        state.leave('server-0', None)

        for type_id in (1155, 0):
            state.machine.set_vgpu_type(vf, type_id)
            state.host.repair()
            self.assertEqual(1, state.bench.capacity()[VENDOR_VFIO].allocatable)
