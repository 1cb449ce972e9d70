"""Which mdevs from before the install may be taken over, and when they would go."""

from collections.abc import Callable, Iterable
import dataclasses
import enum
from functools import cached_property
import logging
from typing import NamedTuple

from accel_lifecycle import errors
from accel_lifecycle.conf.files import ServiceOptions
from accel_lifecycle.conf.settings import Settings
from accel_lifecycle.host import domains, processes
from accel_lifecycle.inventory import mdev_info, nova_vgpus, stock_drivers, usage
from accel_lifecycle.model.claim import ClaimOwner, LedgerContent
from accel_lifecycle.model.device import MdevInfo, Origin
from accel_lifecycle.state import reclaim_requests
from accel_lifecycle.state.ledger import Ledger
from accel_lifecycle.state.reports import Reports

LOG = logging.getLogger(__name__)


class Outcome(enum.StrEnum):
    REMOVE = 'remove'
    #: It goes once its holder has.
    WAIT = 'wait'
    #: It is in the ledger as ours already.
    OURS = 'ours'
    REFUSE = 'refuse'


class Row(NamedTuple):
    mdev: str
    parent: str
    type: str
    outcome: Outcome
    reason: str


def is_cyborgs(name: str, content: LedgerContent) -> bool:
    """Return whether the ledger knows that UUID as one of Cyborg's MDEV handles."""
    return any(
        claim.device.uuid == name and claim.device.origin is Origin.CYBORG
        for claim in content.claims
    ) or any(
        arq.handle and arq.handle.uuid == name
        for binding in content.bindings
        for arq in binding.arqs
    )


def is_exposed(found: MdevInfo, settings: Settings) -> bool:
    """Return whether Nova could give the mdev to a guest without telling us."""
    return ClaimOwner.NOVA not in settings.enabled_hooks and (
        nova_vgpus.is_parent(settings, found.parent)
    )


@dataclasses.dataclass(eq=False)
class Forecast:
    """Tells what a request would bring. nova-compute checks again before it acts."""

    settings: Settings
    cyborg_conf: ServiceOptions
    #: Gives the UUIDs of the bound handles, or None if unknown.
    ask_cyborg: Callable[[], set[str] | None]

    def __post_init__(self) -> None:
        self.mdevs = mdev_info.take(self.settings.sysfs_root)
        # Second, since an mdev of ours is claimed before it is made.
        self._content = Ledger(self.settings.state_path).read()
        self._claims = {claim.device.uuid: claim for claim in self._content.claims}

    def foreign(self) -> list[str]:
        found = sorted(self.mdevs.values(), key=lambda m: (m.parent, m.uuid))
        return [
            m.uuid
            for m in found
            if mdev_info.is_selected(m, self.settings) and not self._is_ours(m)
        ]

    def row(self, name: str) -> Row:
        if name not in self.mdevs:
            reason = 'This host has no such mdev or definition. Check the UUID.'
            return Row(name, '', '', Outcome.REFUSE, reason)
        found = self.mdevs[name]
        return Row(name, found.parent, found.type_id, *self._outcome(found))

    def submit(self, rows: Iterable[Row], *, dry_run: bool) -> str:
        """Ask nova-compute for those that may go, and say what came of that."""
        going = (Outcome.REMOVE, Outcome.WAIT)
        wanted = {self.mdevs[row.mdev] for row in rows if row.outcome in going}
        if not wanted:
            return 'There is nothing to reclaim.'
        if dry_run:
            return 'This was a dry run, so no request was left.'
        state = self.settings.state_path
        if not (fresh := wanted - reclaim_requests.pending(state)):
            return 'An earlier request already asks for this.'
        path = reclaim_requests.submit(state, sorted(fresh, key=lambda m: m.uuid))
        return f'nova-compute acts in its next periodic task, on {path}'

    def _outcome(self, found: MdevInfo) -> tuple[Outcome, str]:
        if self._is_ours(found):
            return Outcome.OURS, 'nova-compute will remove it anyway, once it is idle.'
        if reason := self._objection(found):
            return Outcome.REFUSE, reason
        if holder := self._holder(found):
            return Outcome.WAIT, f'It will be removed once {holder} releases it.'
        if not found.active:
            return Outcome.REMOVE, 'It is only a definition.'
        if self._guests is None:
            return (
                Outcome.REMOVE,
                'It will be removed unless nova-compute finds it in a guest.',
            )
        return Outcome.REMOVE, 'It is idle.'

    def _is_ours(self, found: MdevInfo) -> bool:
        claim = self._claims.get(found.uuid)
        return claim is not None and claim.device.origin is Origin.CREATED

    def _objection(self, found: MdevInfo) -> str:
        settings = self.settings
        if not mdev_info.is_selected(found, settings):
            return (
                "Neither Nova's [devices] nor device_spec selects its card. Remove it "
                'with the tool that made it.'
            )
        if is_exposed(found, settings):
            return 'Nova could give it to a guest meanwhile. Add mdev to enabled_hooks.'
        if is_cyborgs(found.uuid, self._content) or found.uuid in (self._handles or ()):
            return 'It belongs to a Cyborg handle, and is removed with its ARQ.'
        if found.parent in stock_drivers.vgpu_types(self.cyborg_conf):
            return (
                f'Its card is on {stock_drivers.GPU}, so it may belong to a Cyborg '
                'handle. Run "accel-lifecycle doctor" to see how to switch.'
            )
        if self._handles is None and not stock_drivers.enabled(self.cyborg_conf):
            reported = set(map(str, Reports(settings.state_path).read()))
            card = mdev_info.our_card(found, settings)
            if card and card not in reported:
                return (
                    'Our driver has not reported its card, so it may belong to a '
                    'Cyborg handle. Add --config-file for cyborg.conf, or --os-cloud.'
                )
        return ''

    def _holder(self, found: MdevInfo) -> str:
        if found.uuid in self._claims:
            return f'server {self._claims[found.uuid].server}'
        for guest in self._guests or ():
            if found.uuid in guest.domain.mdevs:
                name = guest.server_name or guest.name
                return f'guest {guest.domain.uuid} ({name!r})'
        if found.active and self._sees_processes:
            return ', '.join(usage.processes(self.settings.sysfs_root, found.uuid))
        return ''

    @cached_property
    def _guests(self) -> list[domains.Guest] | None:
        try:
            return domains.guests(self.settings.device_timeout)
        except errors.HypervisorError as error:
            LOG.warning('Not checked: which guests have an mdev. %s', error)
            return None

    @cached_property
    def _sees_processes(self) -> bool:
        if reason := processes.why_unseen(self.settings.sysfs_root):
            LOG.warning('Not checked: which processes have an mdev open. %s', reason)
        return not reason

    @cached_property
    def _handles(self) -> set[str] | None:
        return self.ask_cyborg()
