"""Makes, binds and deletes the ARQs of movable servers."""

from collections.abc import Sequence
import dataclasses
import threading
import time

from oslo_concurrency import lockutils
from oslo_log import log as logging

from accel_lifecycle import errors
from accel_lifecycle.cloud import cyborg as api
from accel_lifecycle.cloud.service import Refused
from accel_lifecycle.compute.strays import Strays
from accel_lifecycle.conf.settings import Settings
from accel_lifecycle.host import bounded
from accel_lifecycle.lifecycle.ledger import Ledger
from accel_lifecycle.lifecycle.notes import Notes
from accel_lifecycle.model.claim import Arq, Binding
from accel_lifecycle.model.grant import Provider
from accel_lifecycle.model.offer import split_provider_name

LOG = logging.getLogger(__name__)

# How long we listen for a late answer, and wait for a bind that Cyborg has started.
_PATIENCE = 3600
_POLL_INTERVAL = 0.25


class Binder:
    def __init__(self, cyborg: api.Cyborg, ledger: Ledger, settings: Settings) -> None:
        self._cyborg = cyborg
        self._ledger = ledger
        self._timeout = settings.bind_timeout
        self._strays = Strays(
            cyborg, Notes(settings.state_path / 'compute/arqs'), self._timeout
        )
        self._deleting = lockutils.Semaphores()
        # The keys of the sets that Cyborg may still be working on for us.
        self._pending: set[str] = set()

    def bind(
        self, server: str, project: str, profile: str, providers: Sequence[Provider]
    ) -> Binding:
        """Give the server a new set of ARQs, in place of any that it has.

        The work outlives our wait for it, in a thread of its own. Only an answer
        tells us which ARQs Cyborg made, and when it is safe to delete them.

        :param providers: for each group of the profile, where the server is
            allocated it. That allocation is our right to replace another host's set.
        """
        abandoned = threading.Event()
        try:
            return bounded.call(
                lambda: self._attempt(server, project, profile, providers, abandoned),
                self._timeout,
                native=False,
            )
        except TimeoutError as error:
            abandoned.set()
            self._ledger.surrender(server, bindings=lambda binding: True)
            raise errors.CloudError(
                f'Cyborg did not bind the ARQs for device profile {profile!r} within '
                f'{self._timeout:g} s. Check Cyborg, or raise bind_timeout.'
            ) from error

    def delete_surrendered(self, server: str | None = None) -> None:
        """Delete the sets in our ledger that were given up: one server's, or all."""
        for binding in self._ledger.read().bindings:
            if binding.surrendered and server in (None, binding.server):
                try:
                    self._delete(binding)
                except Refused as error:
                    # Cyborg is up, so the other sets still stand a chance.
                    LOG.error('Will try again to delete ARQs: %s', error)

    def repair(self) -> None:
        """Delete all that is left over."""
        self.delete_surrendered()
        self._strays.delete()

    def _attempt(
        self,
        server: str,
        project: str,
        profile: str,
        providers: Sequence[Provider],
        abandoned: threading.Event,
    ) -> Binding:
        self.delete_surrendered(server)
        binding = self._create(server, profile)
        try:
            self._start(_targets(binding.arqs, providers), server, project, abandoned)
            arqs = tuple(self._wait(arq, abandoned) for arq in binding.arqs)
            binding = dataclasses.replace(binding, arqs=arqs)
            self._ledger.put_binding(binding)
            _check(abandoned)
        except Exception:
            self._undo(binding)
            raise
        self._pending.discard(binding.key)
        LOG.info('Bound ARQs %s for server %s', _names(binding), server)
        return binding

    def _create(self, server: str, profile: str) -> Binding:
        """New ARQs, which are in the ledger and pending."""
        with self._strays.creating(profile):
            records = self._cyborg.create_arqs(profile, _PATIENCE)
            if not records:
                raise errors.AllocationError(
                    f'Device profile {profile!r} asks for no device. Correct it.'
                )
            binding = Binding(
                server=server,
                profile=profile,
                arqs=tuple(record.arq for record in records),
                ours=True,
                since=int(time.time()),
            )
            self._pending.add(binding.key)
            try:
                self._ledger.put_binding(binding)
            except errors.StateError:
                self._undo(binding)
                raise
            return binding

    def _start(
        self,
        targets: Sequence[tuple[Arq, str]],
        server: str,
        project: str,
        abandoned: threading.Event,
    ) -> None:
        while True:
            _check(abandoned)
            try:
                self._cyborg.bind(targets, server, project, _PATIENCE)
                return
            except api.AlreadyBound:
                self._replace(server, abandoned)

    def _replace(self, server: str, abandoned: threading.Event) -> None:
        """Delete the set that a dead host, or one cut off from Cyborg, has left."""
        records = self._cyborg.arqs_of(server)
        if not records or any(record.state == api.BINDING for record in records):
            abandoned.wait(_POLL_INTERVAL)
            return
        if any(
            'physical_network' in r.arq.handle.info for r in records if r.arq.handle
        ):
            raise errors.AllocationError(
                'The server has ARQs for its ports, and Cyborg allows only one set. '
                'Use accel:device_profile for such a server.'
            )
        for record in records:
            _check(abandoned)
            self._cyborg.delete_arq(record.arq.uuid)
            LOG.info(
                'Deleted ARQ %s of server %s: it has moved here',
                record.arq.uuid,
                server,
            )

    def _wait(self, arq: Arq, abandoned: threading.Event) -> Arq:
        while True:
            record = self._cyborg.arq(arq.uuid)
            if record and record.arq.handle:
                return record.arq
            if not record or record.state not in (api.INITIAL, api.BINDING):
                raise errors.CloudError(
                    f'Cyborg could not bind ARQ {arq.uuid}: it is '
                    f'{record.state if record else "gone"}. Look for the cause in '
                    "cyborg-conductor's log."
                )
            abandoned.wait(_POLL_INTERVAL)
            _check(abandoned)

    def _undo(self, binding: Binding) -> None:
        self._pending.discard(binding.key)
        try:
            self._ledger.put_binding(dataclasses.replace(binding, surrendered=True))
        except errors.StateError as error:
            LOG.error('%s', error)
        try:
            self._delete(binding, recorded=False)
        except errors.Error as error:
            LOG.error('Will try again to delete ARQs %s: %s', _names(binding), error)

    def _delete(self, binding: Binding, *, recorded: bool = True) -> None:
        # Two deletes at once could free a handle again after it has passed on.
        with self._deleting.get(binding.key):
            known = {other.key for other in self._ledger.read().bindings}
            if binding.key in self._pending or (recorded and binding.key not in known):
                return
            if binding.ours:
                # Not all(...) over a generator: each ARQ that can go, goes.
                gone = [self._delete_arq(arq, binding) for arq in binding.arqs]
                if not all(gone):
                    return
                LOG.info(
                    'Deleted ARQs %s of server %s', _names(binding), binding.server
                )
            self._ledger.drop_binding(binding)

    def _delete_arq(self, arq: Arq, binding: Binding) -> bool:
        if arq.handle is None:
            record = self._cyborg.arq(arq.uuid)
            if record is None:
                return True
            # Deleting it now would leak the handle that Cyborg's job takes later.
            if record.state == api.BINDING and time.time() < binding.since + _PATIENCE:
                return False
        self._cyborg.delete_arq(arq.uuid)
        return True


def _targets(
    arqs: Sequence[Arq], providers: Sequence[Provider]
) -> list[tuple[Arq, str]]:
    if {arq.group for arq in arqs} != set(range(len(providers))):
        raise errors.AllocationError(
            'The device profile changed while its ARQs were made. Try again.'
        )
    return [
        (
            dataclasses.replace(arq, provider=providers[arq.group].uuid),
            split_provider_name(providers[arq.group].name)[0],
        )
        for arq in arqs
    ]


def _check(abandoned: threading.Event) -> None:
    if abandoned.is_set():
        raise errors.CloudError('The operation no longer waits for these ARQs.')


def _names(binding: Binding) -> str:
    return ', '.join(arq.uuid for arq in binding.arqs)
