"""Resets a card whose ``device_spec`` asks for that, unless it is known to be clean."""

from collections.abc import Callable, Iterable, Iterator
import contextlib
import fcntl
import functools
import os
import signal
import subprocess
import tempfile
import threading
import time

from oslo_log import log as logging

from accel_lifecycle import errors
from accel_lifecycle.conf.device_spec import Reset
from accel_lifecycle.devices.base import Hypervisor
from accel_lifecycle.devices.pci import Passthrough, stores_data
from accel_lifecycle.devices.programmable import ProgrammableFpga
from accel_lifecycle.host import mdev, pci, pci_health, processes
from accel_lifecycle.inventory import nova_vgpus, resettable
from accel_lifecycle.inventory.capacity import HostInventory
from accel_lifecycle.inventory.usage import Users
from accel_lifecycle.lifecycle import retries
from accel_lifecycle.lifecycle.announcer import Announcer
from accel_lifecycle.lifecycle.health import Health
from accel_lifecycle.lifecycle.nova_queries import Servers
from accel_lifecycle.lifecycle.retries import logged
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.claim import Claim
from accel_lifecycle.model.condition import Condition, Fault, State
from accel_lifecycle.state import heartbeat, statefile
from accel_lifecycle.state.conditions import CardRecord

LOG = logging.getLogger(__name__)

# A PCI reset ends within this, so its card is on offer from Nova's first report.
_START_UP_WAIT = 2.0
_NO_STEP = (
    'Its device_spec no longer has a reset. Add one, or run "accel-lifecycle undrain" '
    'to offer the card as it is.'
)


class Resets:
    """Records a card as used before its guest starts, so no crash can hide that."""

    def __init__(
        self,
        inventory: HostInventory,
        hypervisor: Hypervisor,
        health: Health,
        announcer: Announcer,
        on_reset: Callable[[str], None],
    ) -> None:
        self._announce, self._on_reset = announcer.announce_condition, on_reset
        self._inventory, self._stored = inventory, inventory.conditions
        self._hypervisor, self._health = hypervisor, health
        self._lock = threading.Lock()
        # The cards of a new host whose first reset has not ended yet.
        self._never_used: set[str] = set()
        self._running: dict[str, threading.Thread] = {}

    def check(self, claim: Claim, *, is_claimed: bool = False) -> None:
        """Raise DeviceBusy unless each card is clean, or this server had it last.

        :param is_claimed: no reset can begin any more, so wait for any that runs.
        """
        for record in self._records_under(claim):
            if not resettable.is_clean(self._inventory.discovery(), record):
                if record.guest != claim.server:
                    raise errors.DeviceBusy(
                        f'{record.card} has not been reset since its last guest. '
                        '"accel-lifecycle status" shows the state of the reset.'
                    )
                if is_claimed:
                    self._wait([record.card], self._longest)
                    # It may be stuck, or an earlier nova-compute's program at work.
                    with self._alone(record.card):
                        pass

    def record_use(self, claim: Claim) -> None:
        """Record that the claim's cards need their steps once it has gone."""
        for old in self._records_under(claim):
            steps = resettable.steps(self._inventory.discovery(), old.card) or old.reset
            self._stored.update(
                [old.card], guest=claim.server, reset=steps, reset_error='', clean_in=''
            )
            if old.reset_error:
                self._announce(old.card, 'Its last guest has it again.')

    def after_release(self, claim: Claim) -> None:
        """Begin to reset the cards of a claim that has gone."""
        self._start([record.card for record in self._records_under(claim)])

    def start_up(self, servers: Servers) -> None:
        """Reset the cards that are not known to be clean.

        No tenant has had the cards of a host that is new to Nova, so there a step that
        fails keeps back only a drive.
        """
        settings, wait = self._inventory.settings, _START_UP_WAIT
        # Nova's own driver may have run here meanwhile, and passed any card through.
        clean = [record.card for record in self._stored.read().cards if record.clean_in]
        if clean and servers.may_have_passed_through(
            heartbeat.last(settings.state_path) or 0
        ):
            self._stored.update(clean, clean_in='')
        if settings.has_resets and servers.is_new_host():
            wait, discovery = settings.device_timeout, self._inventory.discovery()
            self._never_used = {
                card
                for card in self._usable({*map(str, discovery.cards)})
                if not any(map(stores_data, resettable.functions(discovery, card)))
            }
        self._wait(self.start_due(), wait)

    def start_due(self) -> list[str]:
        """Begin each reset that is due or has failed, and return those cards."""
        discovery, records = self._inventory.discovery(), self._stored.read().cards
        # Anyone may use a card while it is not on offer, or has no reset step.
        if clean := {record.card for record in records if record.clean_in}:
            kept = {c for c in self._usable(clean) if resettable.steps(discovery, c)}
            self._stored.update(clean - kept, clean_in='')
        cards = {record.card for record in records if record.reset}
        if discovery.settings.has_resets:
            cards.update(map(str, discovery.cards))
        content = self._inventory.ledger.read()
        for claim in content.claims if cards else ():
            if any(
                r.reset in (None, Reset()) or r.guest not in content.servers
                for r in self._records_under(claim)
            ):
                self.record_use(claim)
        return self._start(cards)

    @property
    def _longest(self) -> float:
        settings = self._inventory.settings
        return 2 * settings.reset_timeout + settings.device_timeout

    def _records_under(self, claim: Claim) -> list[CardRecord]:
        """Return the records of the claim's cards that have or need a reset step."""
        stored = self._stored.read()
        if not (
            self._inventory.settings.has_resets or any(r.reset for r in stored.cards)
        ):
            return []
        discovery = self._inventory.discovery()
        cards = sorted(resettable.cards_under(discovery, claim.device))
        return [
            record
            for record in map(stored.of, cards)
            if record.reset or resettable.steps(discovery, record.card)
        ]

    def _is_due(self, card: str) -> bool:
        if card in self._inventory.leases.taken():
            return False
        record, claims = self._stored.read().of(card), self._inventory.ledger.read()
        return resettable.is_due(self._inventory.discovery(), record, claims.claims)

    def _usable(self, cards: set[str]) -> list[str]:
        """Return the cards that we or Nova offer. Others may be in outside use."""
        discovery = self._inventory.discovery()
        offers = discovery.offers() if cards else ()
        units = (u for offer in offers for u in offer.units if not u.withheld)
        ours = cards & {card for unit in units for card in unit.addresses}
        others = (discovery.bus[PciAddress.parse(card)] for card in cards - ours)
        novas = (f.name for f in others if nova_vgpus.is_card(discovery.settings, f))
        return sorted({*ours, *novas})

    def _start(self, cards: Iterable[str]) -> list[str]:
        """Reset the cards that are due, each in a thread, and return them."""
        usable = self._usable({card for card in cards if self._is_due(card)})
        with self._lock:
            for card in usable:
                if not (card in self._running and self._running[card].is_alive()):
                    self._running[card] = threading.Thread(
                        target=self._run, args=[card], name='reset', daemon=True
                    )
                    self._running[card].start()
        return usable

    def _wait(self, cards: Iterable[str], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        with self._lock:
            threads = [self._running[card] for card in cards if card in self._running]
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _run(self, card: str) -> None:
        with logged(f'reset {card}'):
            old = self._stored.read().of(card)
            try:
                with self._alone(card) as lock:
                    if not self._is_due(card) or self._awaits_its_vf(old):
                        return
                    if not old.reset_error:
                        self._announce(card, Condition(State.RESETTING))
                    self._reset(old, lock)
                    self._health.end_backoff([card], Fault.AER, Fault.DEAD, Fault.NVML)
                    self._record_clean(card)
            except (errors.Error, OSError) as error:
                if not self._is_due(card):
                    return
                self._record_failure(old, str(error))
            else:
                self._announce(card, 'It has been reset.')
            finally:
                self._never_used.discard(card)
            self._on_reset(card)

    def _record_failure(self, old: CardRecord, error: str) -> None:
        card = old.card
        if card in self._never_used and not old.guest:
            LOG.error('Could not reset %s, which has had no guest yet: %s', card, error)
            self._record_clean(card)
            self._announce(card, 'It needs no reset yet.')
            return
        steps = resettable.steps(self._inventory.discovery(), card) or old.reset
        self._stored.update([card], reset=steps, reset_error=error)
        if error != old.reset_error:
            condition = Condition(State.FAULTY, Fault.RESET_FAILED, detail=error)
            self._announce(card, condition)

    def _record_clean(self, card: str) -> None:
        boot = processes.boot_id(self._inventory.settings.sysfs_root)
        self._stored.update([card], reset=None, reset_error='', clean_in=boot)

    def _awaits_its_vf(self, record: CardRecord) -> bool:
        """Return whether its last guest, which has no claim, may still want it."""
        bus = self._inventory.discovery().bus
        return any(
            not bus[hostdev.address].exists
            for domain in self._hypervisor.domains()
            if domain.uuid == record.guest
            for hostdev in domain.hostdevs
        )

    def _reset(self, record: CardRecord, lock: int) -> None:
        """Run its spec's steps, or else those that it had under its last guest."""
        address, discovery = record.card, self._inventory.discovery()
        configured = resettable.steps(discovery, address)
        try:
            if (steps := configured or record.reset or Reset()) == Reset():
                raise errors.DeviceError(f'{address} has had a guest.')
            self._run_steps(address, steps, lock)
        except (errors.Error, OSError) as error:
            if configured:
                raise
            raise errors.DeviceError(f'{error} {_NO_STEP}') from error

    def _run_steps(self, address: str, steps: Reset, lock: int) -> None:
        discovery, control = self._inventory.discovery(), self._inventory.control
        card = discovery.card(PciAddress.parse(address))
        if card is None:
            raise errors.DeviceMissing(f'{address} has left device_spec, or the bus.')
        function, kind = card.function, discovery.kind_of(card)
        if not isinstance(kind, Passthrough) and (
            function.vfs or mdev.Parent(function.path).mdevs()
        ):
            raise errors.DeviceError(f'{address} has VFs or mdevs, so it is not reset.')
        functions = resettable.functions(discovery, address)
        self._check_idle(functions)
        if steps.pci:
            if not (able := [each for each in functions if each.has('reset')]):
                raise errors.DeviceError(
                    f'The kernel has no way to reset {address}. Use another '
                    f'reset in {card.spec}'
                )
            for each in able:
                control.reset(each.address)
        if steps.image:
            if not isinstance(kind, ProgrammableFpga):
                raise errors.DeviceError(
                    f'{address} cannot be programmed. Remove the image from {card.spec}'
                )
            kind.program(function, steps.image, self._inventory.settings.reset_timeout)
        if steps.program:
            self._call([*steps.program, address], lock)
        if pci_health.is_dead(function):
            raise errors.DeviceError(
                f'{address} did not come back. Power-cycle the host.'
            )

    def _check_idle(self, functions: list[pci.Function]) -> None:
        users = Users(self._hypervisor.domains())
        for domain in users.of_functions(each.address for each in functions):
            if domain.running:
                raise errors.DeviceBusy(
                    f'Domain {domain.uuid} has it. Stop that domain.'
                )
        check = self._inventory.control.check_idle
        for each in functions:
            retries.while_busy(functools.partial(check, each.path, each.name), 2.5)

    @contextlib.contextmanager
    def _alone(self, address: str) -> Iterator[int]:
        """Lock the card's reset, and yield the lock for its program to inherit."""
        statefile.make_folder(folder := self._inventory.settings.state_path / 'compute')
        with open(folder / f'reset-{address}.lock', 'w') as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise errors.DeviceBusy(
                    'An earlier run of its program has not ended. Wait, or stop that.'
                ) from None
            yield file.fileno()

    def _call(self, command: list[str], lock: int) -> None:
        timeout = self._inventory.settings.reset_timeout
        with (
            tempfile.TemporaryFile() as output,
            subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[lock],
                start_new_session=True,
            ) as child,
        ):
            try:
                status = child.wait(timeout)
            except subprocess.TimeoutExpired:
                os.killpg(child.pid, signal.SIGKILL)
                raise errors.DeviceError(
                    f'{command[0]} did not end within {timeout:g} s. Check it, or '
                    'raise reset_timeout.'
                ) from None
            # It has ended by itself, so a daemon that it has started keeps no lock.
            fcntl.flock(lock, fcntl.LOCK_UN)
            if status:
                output.seek(max(0, output.tell() - 300))
                said = output.read().decode(errors='replace').strip()
                raise errors.DeviceError(
                    f'{command[0]} ended with status {status}: {said!r}. Check it.'
                )
