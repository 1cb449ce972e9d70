"""The pools' state machine, with faults, drains, resets and live moves as well."""

import collections
import contextlib
import dataclasses
import logging
from unittest import mock

from hypothesis import stateful
from hypothesis import strategies as st
import testtools

from accel_lifecycle.compute.operations import OperationKind
from accel_lifecycle.model import condition_traits
from accel_lifecycle.model.condition import Condition, State
from accel_lifecycle.tests.unit import base
from accel_lifecycle.tests.unit.faults import settings, test_pools
from accel_lifecycle.tests.unit.faults.test_pools import GPUS, TOTALS, choices, crashes

CARDS = *list(TOTALS)[:-1], *GPUS

cards = st.sampled_from(CARDS)


class Deferred:
    """A reset's thread, which runs when a rule says so."""

    def __init__(self, waiting, target, args, **options):
        self._waiting, self._run = waiting, lambda: target(*args)

    def start(self):
        self._waiting.append(self)

    def is_alive(self):
        return self in self._waiting

    def join(self, timeout=None):
        if self.is_alive():
            self._waiting.remove(self)
            self._run()


def defer_resets(cleanup):
    """Return the list in which each reset's thread waits for its turn."""
    waiting = []
    threads = mock.Mock(
        Thread=lambda **fields: Deferred(waiting, **fields), Lock=mock.MagicMock
    )
    cleanup.enter_context(
        mock.patch('accel_lifecycle.lifecycle.resets.threading', threads)
    )
    return waiting


class Host(test_pools.Host):
    specs = *test_pools.SPECS[:-1], test_pools.SPECS[-1] | {'reset': 'pci'}

    def __init__(self, counts):
        threads = contextlib.ExitStack()
        self.resets = defer_resets(threads)
        super().__init__(counts)
        self.cleanup.push(threads)
        self.machine = self.bench.machine
        #: The cards that must take no new guest, by cause.
        self.drained, self.faulty, self.dirty = set(), set(), set()
        #: The cards that each guest had at the last look.
        self.had = {}

    @stateful.rule(card=cards)
    def drain_or_undrain(self, card):
        placement = self.host.placement
        member = card if card in GPUS else ''
        (provider,) = (
            p for p in placement.free() if p.card == ((member and GPUS[0]) or card)
        )
        traits = placement.traits(provider)
        own = {
            condition_traits.trait_of(m)
            for m in condition_traits.in_traits(traits)
            if (m.state, m.member) == (State.DRAINED, member)
        }
        order = (
            condition_traits.trial_trait(member)
            if own
            else condition_traits.trait_of(Condition(State.DRAINED, 'x', member))
        )
        new = (traits - own) | {order}
        placement.set_traits(
            provider,
            new | {condition_traits.REQUESTED},
            placement.usage(provider).generation,
        )
        self.host.repair()
        self.drained ^= {card}
        self.faulty -= {card} - self.drained
        self.counts['drains'] += 1

    @stateful.rule(card=cards)
    def count_a_fatal_error(self, card):
        self.machine.count_fatal_error(card)
        self.host.repair()
        self.faulty.add(card)
        self.counts['faults'] += 1

    @stateful.precondition(lambda self: self.resets)
    @stateful.rule(crash=crashes)
    def run_a_reset(self, crash):
        held = {each for each in GPUS if self.machine.is_held(each)}
        self.attempt(self.resets[0].join, crash)
        assert not self.note_resets() & held

    def note_resets(self):
        """Return the cards reset since the last look, as some are at start-up."""
        paths = [write.path for write in self.machine.writes]
        self.machine.writes.clear()
        done = {path.split('/')[-2] for path in paths if path.endswith('/reset')}
        self.dirty -= done
        self.faulty -= done
        self.counts['resets'] += len(done)
        return done

    @stateful.rule(pick=choices, crash=crashes, arrives=st.booleans())
    def receive_a_live_migration(self, pick, crash, arrives):
        rooms = [
            (p, s)
            for p, free in self.host.placement.free().items()
            for s in free
            if s != 'PGPU'
        ]
        if not rooms:
            return
        name, operations = f'server-{next(self.numbers)}', lambda: self.host.operations
        self.host.placement.allocate(
            name, (room := rooms[pick % len(rooms)])[0], {room[1]: 1}
        )
        request, found = (
            dataclasses.replace(self.host.for_direct(name), incoming=True),
            [],
        )

        def check():
            with operations().running(name, OperationKind.LIVE_MIGRATION) as operation:
                found.append(operations().prepare(operation, request))
                self.host.expected.add(name)

        if self.attempt(check, crash) and arrives:
            # Its claim outlasts a restart.
            self.host.restart()
            assert {*found[0].mdevs} <= self.vgpus()
            self.bench.hypervisor.start(name, found[0].mdevs, found[0].hostdevs)
            self.counts['arrivals'] += 1
        else:
            self.host.placement.deallocate(name)
        # Of a rollback, Nova may tell this host nothing.
        self.host.expected.discard(name)
        self.host.repair()

    @stateful.rule(crash=crashes)
    def reboot_the_host(self, crash):
        self.faulty.clear()
        super().reboot_the_host(crash)

    @stateful.invariant()
    def placement_is_exact_and_none_is_taken_from_a_guest(self):
        self.counts['steps'] += 1
        has = collections.defaultdict(set)
        for claim in self.bench.ledger.read().claims:
            has[claim.server].add(
                claim.device.card if claim.device.type_id else claim.device.parent
            )
        assert has.keys() == self.guests.keys()
        self.dirty |= {
            c for s in self.had.keys() - has for c in self.had[s] if c in GPUS
        }
        kept = {c for s in self.had.keys() & has for c in self.had[s] & has[s]}
        assert not self.note_resets() & kept
        closed = self.drained | self.faulty | self.dirty
        assert closed.isdisjoint(c for s in has.keys() - self.had for c in has[s])
        self.had = has

        room, free = test_pools.true_room(self.host), test_pools.free(self.host)
        for card in room.keys() - {GPUS[0]}:
            assert free[card] == ({} if card in closed else room[card]), card
        idle = {*GPUS} - closed.union(*has.values())
        assert free[GPUS[0]].get('PGPU', 0) <= len(idle)
        for name, given in self.given.items():
            assert given <= self.vgpus(), f'{name} has lost a vGPU'

    def teardown(self):
        with self.cleanup:
            for name in list(self.guests):
                self.host.delete(name)
            self.reboot_the_host(None)
            for card in sorted(self.drained):
                self.drain_or_undrain(card)
            while self.resets:
                self.run_a_reset(None)
            assert test_pools.free(self.host) == TOTALS
            assert self.bench.snapshot() == self.clean


class StateMachineTest(testtools.TestCase):
    def test_the_invariants_hold(self):
        base.quicken(self)
        self.addCleanup(logging.disable, logging.NOTSET)
        logging.disable()
        counts = collections.Counter()
        events = 'drains', 'faults', 'resets', 'arrivals', 'crashes'
        stateful.run_state_machine_as_test(
            lambda: Host(counts),
            settings=settings.effort(20, 250, stateful_step_count=25),
        )
        for event in events:
            self.assertGreater(counts[event], 0, event)
