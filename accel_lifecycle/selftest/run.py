"""Leases the idle cards, has each tried, and gives it back.

nova-compute writes a claim and then looks for a lease. This takes the lease and then
looks for a claim. So whichever comes second sees the other, and gives way.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
import contextlib
import dataclasses
import os
import pathlib
import time
import uuid

from oslo_privsep import capabilities

from accel_lifecycle import errors
from accel_lifecycle.host import attribute, privileged
from accel_lifecycle.inventory.capacity import HostInventory
from accel_lifecycle.lifecycle.retries import logged
from accel_lifecycle.model.address import AddressPattern
from accel_lifecycle.selftest import subjects
from accel_lifecycle.selftest.guests import Guests
from accel_lifecycle.selftest.subjects import Subject
from accel_lifecycle.selftest.trial import Trial
from accel_lifecycle.selftest.workbench import Workbench
from accel_lifecycle.state import heartbeat, selftest_results, statefile
from accel_lifecycle.state.leases import Lease, Terms
from accel_lifecycle.state.selftest_results import Check, Outcome, Result, Results

#: Seconds in which a nova-compute that has lately been seen is to answer.
PATIENCE = 120.0
#: Seconds in which one that has long been silent is to show that it runs.
WAKE_TIMEOUT = 15.0
#: Seconds for which nova-compute may have the leases, to end those of an earlier run.
LOCK_TIMEOUT = 10.0
_PAUSE = 0.2

_REFUSED = (
    'nova-compute has not given it up for the test, because a server is about to use '
    'it or Placement still offers it. Try again.'
)
_NO_ANSWER = (
    'nova-compute is running, but has not given it up for the test. Look in '
    "nova-compute's log. If you have just upgraded, restart nova-compute."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Selftest:
    host: HostInventory
    guests: Guests
    #: The ids of nova-compute's user and group, for a state folder that is new.
    owner: tuple[int, int] | None
    #: The functions that Cyborg's own drivers offer.
    cyborgs: Collection[str] = ()
    may_restart_fabric: bool = False
    #: Is told of each step. If it raises, the run ends there and leaves nothing.
    progress: Callable[[str], None] = lambda step: None

    def run(self, address: AddressPattern) -> list[Result]:
        """Test the cards at that address, and store and return the results."""
        chosen = self._choose(address)
        results: list[Result] = []
        self._make_folder(self.host.leases.folder)
        with contextlib.ExitStack() as stack:
            stack.callback(self._wake_nova, chosen)
            stack.enter_context(self._alone())
            self._end_leases()
            stack.callback(self._end_leases)
            asked: dict[Subject, Lease] = {}
            for subject in chosen:
                with _noting(results, subject, Check.IDLE, Outcome.NOT_CHECKED):
                    self._check_idle(subject)
                    asked[subject] = self._ask(subject)
            is_nova_silent = not self._await_answers(asked)
            for subject, lease in list(asked.items()):
                with _noting(results, subject, Check.IDLE, Outcome.NOT_CHECKED):
                    self._take(subject, lease, is_nova_silent)
            for subject, lease in asked.items():
                if lease.read().is_taken:
                    self._try(subject, lease, results)
            results.sort(key=lambda each: each.card)
            self._store(results)
        return results

    def _choose(self, address: AddressPattern) -> list[Subject]:
        found = list(subjects.find(discovery := self.host.discovery()))
        named = {f.name for f in discovery.bus.all() if address.matches(f.address)}
        if chosen := [each for each in found if named.intersection(each.functions)]:
            return chosen
        if found:
            raise errors.ConfigError(
                'No device_spec selects a card at that address. Choose from '
                f'{", ".join(each.address for each in found)}.'
            )
        raise errors.ConfigError(
            'No device_spec selects a card of this host. "accel-lifecycle discover '
            '--config" prints a file for --config-file.'
        )

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        deadline = time.monotonic() + LOCK_TIMEOUT
        while True:
            with self.host.leases.locking() as is_ours:
                if is_ours:
                    yield
                    return
            if time.monotonic() >= deadline:
                raise errors.DeviceBusy(
                    'Another selftest is running. Wait until it ends.'
                )
            time.sleep(_PAUSE)

    def _check_idle(self, subject: Subject) -> None:
        subjects.check_idle(subject, self.host, self.guests, self.cyborgs)

    def _ask(self, subject: Subject) -> Lease:
        for old in self.host.leases.all():
            if {*old.read().functions} & {*subject.functions}:
                # This says why an earlier run's devices are still there, if they are.
                Workbench(self.host, self.guests, old).release()
        lease = Lease(self.host.leases.folder / f'lease-{uuid.uuid4()}')
        self._make_folder(lease.folder / 'compute')
        lease.write(Terms(subject.functions))
        return lease

    def _await_answers(self, asked: dict[Subject, Lease]) -> bool:
        """Wait for nova-compute to take the cards off offer. Return whether it runs."""
        if (before := self._heartbeat()) is None:
            return False
        self._wake_nova(list(asked))
        is_recent = time.time() - before < PATIENCE
        deadline = time.monotonic() + (PATIENCE if is_recent else WAKE_TIMEOUT)
        while any(each.is_granted is None for each in asked.values()):
            if time.monotonic() >= deadline:
                if is_recent or self._heartbeat() == before:
                    return self._heartbeat() != before
                # It runs after all, with a long interval between its periodic tasks.
                is_recent, deadline = True, deadline + PATIENCE
            self.progress('Waiting for nova-compute to take the cards off offer')
            time.sleep(_PAUSE)
        return True

    def _heartbeat(self) -> float | None:
        return heartbeat.last(self.host.settings.state_path)

    def _wake_nova(self, cards: Sequence[Subject]) -> None:
        """Have the kernel send an event, which brings its periodic task forward."""
        if cards and self._heartbeat():
            with contextlib.suppress(OSError):
                attribute.write(f'{cards[0].cards[0].function.path}/uevent', 'change')

    def _take(self, subject: Subject, lease: Lease, is_nova_silent: bool) -> None:
        try:
            if lease.is_granted is False:
                raise errors.DeviceBusy(_REFUSED)
            if not (lease.is_granted or is_nova_silent):
                raise errors.DeviceBusy(_NO_ANSWER)
            lease.write(Terms(subject.functions, is_taken=True))
            self._check_idle(subject)
        except errors.Error:
            lease.end()
            raise

    def _try(self, subject: Subject, lease: Lease, results: list[Result]) -> None:
        bench = Workbench(self.host, self.guests, lease, subject.specs)
        with _noting(results, subject, Check.IDLE, Outcome.NOT_CHECKED):
            # No lease binds another tool, and the cards before it may have taken long.
            self._check_idle(subject)
            with _privseps_capabilities():
                trial = Trial(subject, bench, self.progress, self.may_restart_fabric)
                results += trial.run()
        with _noting(results, subject, Check.RELEASE, Outcome.FAILED):
            try:
                bench.tear_down()
            except errors.Error as error:
                raise errors.DeviceError(
                    f'{error} The card stays out of service until nova-compute or the '
                    'next selftest has cleaned it up.'
                ) from error

    def _end_leases(self) -> None:
        """End all that can be. One whose devices cannot be released keeps its cards."""
        for lease in self.host.leases.all():
            with logged('clean up after a test'):
                Workbench(self.host, self.guests, lease).tear_down()

    def _store(self, results: Sequence[Result]) -> None:
        file = selftest_results.file(self.host.settings.state_path)
        # It may be damaged, or from a newer release.
        file.path.unlink(missing_ok=True)
        file.write(Results(int(time.time()), tuple(results)))
        for path in file.path, *file.path.parent.glob('lease-*/**/*.json'):
            self._give_away(path)

    def _make_folder(self, folder: pathlib.Path) -> None:
        """Make the folder, and any new state_path, writable for nova-compute."""
        try:
            if folder != self.host.settings.state_path and not folder.is_dir():
                self._make_folder(folder.parent)
            if not folder.is_dir():
                statefile.make_folder(folder)
                self._give_away(folder)
        except OSError as error:
            raise errors.StateError(
                f'{folder} cannot be made: {error.strerror}. Check state_path.'
            ) from error

    def _give_away(self, path: pathlib.Path) -> None:
        owner = self.owner
        with contextlib.suppress(FileNotFoundError):
            status = (self.host.settings.state_path / 'compute').stat()
            owner = status.st_uid, status.st_gid
        if owner and os.geteuid() == 0:
            os.chown(path, *owner, follow_symlinks=False)


@contextlib.contextmanager
def _noting(
    results: list[Result], subject: Subject, check: Check, outcome: Outcome
) -> Iterator[None]:
    """Make a result of any error in the block, so that the other cards go on."""
    try:
        yield
    except errors.Error as error:
        results.append(
            Result(
                card=subject.address, check=check, outcome=outcome, detail=str(error)
            )
        )


@contextlib.contextmanager
def _privseps_capabilities() -> Iterator[None]:
    """Give up the rest of root's powers, so that what passes works for nova-compute."""
    effective, permitted, inheritable = capabilities.get_caps()
    kept = {*effective} & {*privileged.context.conf.capabilities}
    capabilities.drop_all_caps_except(kept, permitted, inheritable)
    try:
        yield
    finally:
        capabilities.drop_all_caps_except(effective, permitted, inheritable)
