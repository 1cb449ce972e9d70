"""Explains why a request finds no card, and whether a leak is to blame."""

from collections.abc import Collection, Sequence
import dataclasses
from typing import Literal

from accel_lifecycle.api._audit import auditor, lost_handles
from accel_lifecycle.api._plan import requests
from accel_lifecycle.api._plan.requests import Request
from accel_lifecycle.api._plan.search import Search
from accel_lifecycle.api._read import (
    holder_records,
    incidents,
    passthrough,
    quota,
    status,
)
from accel_lifecycle.api._read.cloud import Cloud
from accel_lifecycle.api._read.holder_records import HolderRecord
from accel_lifecycle.api._read.reader import Reader
from accel_lifecycle.api._read.records import Server
from accel_lifecycle.api._read.snapshot import Snapshot
from accel_lifecycle.api._results import Explanation, Finding, Holder, Reason, Unchecked
from accel_lifecycle.model import numa

_OF_ITS_CARD = 'card-missing', 'card-faulty'
#: The next step for each reason. The first that applies is given.
NEXT_STEPS = {
    'stuck-build': 'Check nova-conductor and nova-scheduler. Then delete the server, '
    'and create it again.',
    'no-such-profile': 'Create the profile, or correct the flavor.',
    'bad-flavor': 'Correct the flavor. For one with a profile, run "accel-lifecycle '
    'flavor PROFILE --set FLAVOR".',
    'no-such-class': 'Correct the resource class, or add a device_spec for the card.',
    'no-such-trait': 'Correct the trait. "accel-lifecycle inventory" on a host lists '
    'the traits of its cards.',
    'wrong-owner': 'For Cyborg\'s cards, use "accel-lifecycle flavor PROFILE --set '
    'FLAVOR". For Nova\'s own, require OWNER_NOVA in the flavor.',
    'over-quota': "Raise the project's limit, or delete one of its servers.",
    'stuck': "Start nova-compute on its host, or restart it. That ends the server's "
    'task.',
    'guest-left': 'Do not reboot or move it yet. If "virsh list" on the destination '
    'shows the guest, that copy has the current disk. Destroy any copy on the source. '
    "In Nova's database, set the instance's host, node and compute_id, and set the "
    'migration to completed. Then run "accel-lifecycle audit --fix".',
    'runs-in-error': f'{incidents.RESET} It needs no reboot. Before you migrate it '
    "again, find the cause in nova-compute's log on its host, and remove it.",
    **dict.fromkeys(_OF_ITS_CARD, incidents.how_to_leave(None)),
    'numa': 'Move guests off the NUMA nodes of the free cards, give the flavor more '
    'nodes with hw:numa_nodes, or set hw:pci_numa_affinity_policy to preferred.',
    'action-failed': 'Remove that cause, and repeat the action. "No valid host" means '
    'that no other host has room: see "accel-lifecycle capacity".',
    'host-failed': 'Correct the cause on that host. "accel-lifecycle doctor" there '
    'checks for the usual ones.',
    'placed': 'Nothing needs to be done.',
    'room': "Try again. If that fails, look for the cause in nova-scheduler's log, "
    "since Nova's other filters are not checked here.",
    'may-fit': 'Run "accel-lifecycle why" on that host, where it can see how the '
    'cards are partitioned.',
    'host-down': 'Start nova-compute on that host.',
    'host-disabled': 'Enable the host with "openstack compute service set --enable".',
    'host-trait': "Correct the flavor's traits. CUSTOM_ACCEL_LIFECYCLE needs our "
    'compute_driver and its inventory hook on the host.',
    'host-full': 'Move other servers off that host, or use a smaller flavor.',
    'device-disabled': 'Enable the card with "openstack accelerator device enable".',
    'drained': 'Once the reason for the drain has gone, run "accel-lifecycle undrain '
    'HOST ADDRESS".',
    'held-back': 'Run "accel-lifecycle status" on that host to see the cause, and '
    'remove it.',
    'fragmented': 'Migrate or shelve those servers, or wait for them to go.',
    'in-use': 'Wait until a server frees its device, or add cards.',
    'too-small': 'Ask for less, spread the amount over several groups, or give whole '
    'cards "partitioning": "cards".',
    'no-single-host': 'Move servers so that one host has room for every group.',
    'wide-tree': requests.WIDE_TREES,
    'pci-alias': "Look for PciPassthroughFilter in nova-scheduler's log. An alias "
    'cannot get a card of a converted host. "accel-lifecycle adopt" names the flavor '
    'to use instead.',
    'no-accelerator': "Look for the cause in nova-scheduler's log.",
    'fault': "Act on the fault. nova-compute's log on that host has the details.",
}
_IN_ERROR = (
    'Remove that cause, and hard-reboot the server. If a rebuild or an evacuation '
    'failed, repeat it instead. Nova refuses most other actions while it is in ERROR.'
)
_NUMA = (
    'A host had free cards, but their NUMA nodes lacked the CPUs or memory for the '
    'guest. Its hw:pci_numa_affinity_policy allows no other nodes.'
)
_NOT_FOLLOWED = "The flavor asks for it too. See nova-scheduler's log."


def explain(reader: Reader, request: Request, project: str | None) -> Explanation:
    server = request.server
    snapshot = reader.read(inventories=True)
    reasons = list(request.faults)
    cards: Collection[str] = ()
    if server and server.fault:
        reasons.append(('fault', f'Nova recorded this fault: {server.fault.strip()!r}'))
    is_placed = bool(server and server.node)
    if server and server.node:
        host = snapshot.host_of(server.node)
        state = f'It is {server.status} on {host}.'
        trouble = list(incidents.of_its_host(snapshot, server))
        if cloud := reader.cloud:
            with snapshot.unchecked.attempt(cloud.nova, 'its actions', False):
                trouble += incidents.of_its_last_action(cloud.nova, server)
        if server.status != 'ERROR' and not trouble:
            reasons.append(('placed', state))
        elif server.status == 'ERROR' and not (
            server.fault or incidents.runs_in_error(snapshot, server)
        ):
            reasons.append(('fault', f'{state} Nova recorded no fault.'))
        reasons += trouble
    elif server and incidents.is_stuck(snapshot, server):
        reasons.append(
            (
                'stuck-build',
                'It is in BUILD, and has been without a host for a long time.',
            )
        )
    elif server and server.status == 'SHELVED_OFFLOADED' and (cloud := reader.cloud):
        with snapshot.unchecked.attempt(cloud.nova, 'its actions', False):
            failed = incidents.of_its_last_action(cloud.nova, server)
            # The search below explains an unshelve that found no host.
            reasons += [each for each in failed if numa.REFUSAL in each[1]]

    if reader.cloud and snapshot.has_placement and not is_placed:
        with snapshot.unchecked.attempt(reader.cloud.placement):
            search = Search(reader.cloud, snapshot, request)
            cards = search.cards
            if not request.faults:
                reasons += search.reasons()
        if slow := requests.why_slow(len(request.groups)):
            reasons.append(('wide-tree', slow))
        for name in request.others:
            snapshot.unchecked.add(name, _NOT_FOLLOWED, failed=False)
        project = project or (server.project if server else None)
        reasons += _over_quota(reader.cloud, snapshot, request, project)

    return _conclude(reader, snapshot, request, reasons, cards)


def explain_host(reader: Reader, name: str, cause: Unchecked | None) -> Explanation:
    """Explain this host's cards, when no cloud can say what a name asks for."""
    snapshot = reader.read([reader.here])
    if cause:
        snapshot.unchecked.append(cause)
    reasons = []
    for host in status.hosts(snapshot):
        for card in host.cards:
            amounts = f'{card.name} ({card.used} of {card.total})'
            if card.free:
                reasons.append(('room', f'{card.name} has {card.free} free.'))
            elif card.used:
                reasons.append(('in-use', f'In use: {amounts}.'))
            if card.reason:
                reasons.append(('held-back', f'{card.name}: {card.reason}'))
    subject = f"{name!r}, which could not be looked up. These are this host's cards."
    cards = {rp.name for rp in snapshot.providers}
    return _conclude(reader, snapshot, Request(subject=subject), reasons, cards)


def _failed_hosts(snapshot: Snapshot, server: Server | None) -> list[Reason]:
    """Return why each host failed the boot. Nova drops that when it reschedules."""
    failures = []
    if server and (cloud := snapshot.cloud):
        with snapshot.unchecked.attempt(cloud.nova, 'its boot', False):
            failures = incidents.failed_hosts(cloud.nova, server.uuid)
    return [
        Reason(
            code='host-failed',
            message=f'Its boot could not get its devices on {each.host or "a host"}: '
            f'{each.reason or "Only the admin role may see why."}',
            host=each.host,
        )
        for each in failures
    ]


def _conclude(
    reader: Reader,
    snapshot: Snapshot,
    request: Request,
    found: Sequence[tuple[str, str]],
    cards: Collection[str],
) -> Explanation:
    server = request.server
    needs = [str(group) for group in request.groups]
    needs += [f'{n} of the PCI alias {name!r}' for name, n in request.aliases.items()]
    if request.host.required or request.host.forbidden:
        needs.append(f'a host{dataclasses.replace(request.host, resources={})}')
    reasons = _failed_hosts(snapshot, server)
    reasons += [Reason(code=code, message=text) for code, text in dict.fromkeys(found)]
    is_homeless = bool(server and not server.node)
    # A boot that has gone on to another host needs nothing.
    failures = (r.message for r in reasons if r.code != 'host-failed' or is_homeless)
    if any(numa.REFUSAL in message for message in failures):
        reasons.append(Reason(code='numa', message=_NUMA))
    nodes = {rp.node for rp in snapshot.providers if rp.name in cards}
    hosts = {snapshot.host_of(n) for n in (*nodes, server.node if server else '')}

    def matters(card: str, holder: str) -> bool:
        return card in cards or bool(server and holder == server.uuid)

    def is_relevant(finding: Finding) -> bool:
        is_of_host = finding.code == 'lost-driver' and finding.host in hosts
        return is_of_host or matters(finding.card, finding.server)

    def is_rival(hold: HolderRecord) -> bool:
        """Tell whether a server with an alias may have a card that this one needs."""
        if server and server.node:
            return hold.server == server.uuid
        shared = request.aliases.keys() & snapshot.servers[hold.server].aliases.keys()
        return bool(shared) or hold.rp.node in nodes

    findings = auditor.findings(reader, snapshot, auditor.MIN_AGE, is_relevant)
    findings[:0] = lost_handles.findings(snapshot, cards, server)
    known = holder_records.join(snapshot)
    holds = [each for each in known if matters(each.rp.name, each.server)]
    holds += passthrough.holds(snapshot, known, is_rival)
    holders = holder_records.describe(snapshot, holds)
    leaks = [finding for finding in findings if finding.leak]
    # From afar we see no libvirt either, and yet give a verdict.
    failed = [u for u in snapshot.unchecked if u.failed and u.source != 'libvirt']
    codes = {reason.code for reason in reasons}
    is_in_error = server and server.node and server.status == 'ERROR'

    verdict: Literal['leak', 'no leak', 'unknown']
    if leaks:
        verdict, step = 'leak', _step_for_leak(leaks[0], codes, holders)
    elif failed:
        verdict, step = 'unknown', f'Make {failed[0].source} readable, and ask again.'
    elif _first(codes) in _OF_ITS_CARD:
        verdict, step = 'no leak', incidents.how_to_leave(server)
    elif _first(codes) == 'action-failed' and is_in_error:
        verdict, step = 'no leak', _IN_ERROR
    elif lost := [each for each in findings if each.code == 'lost-driver']:
        verdict, step = 'no leak', lost[0].next_step
    elif _first(codes) == 'placed' and findings:
        verdict, step = 'no leak', findings[0].next_step
    else:
        verdict, step = 'no leak', _next_step(codes, holders)
    return Explanation(
        subject=request.subject,
        needs=tuple(needs),
        reasons=tuple(reasons),
        holders=holders,
        findings=tuple(findings),
        verdict=verdict,
        next_step=step,
        unchecked=tuple(dict.fromkeys(snapshot.unchecked)),
    )


def _first(codes: Collection[str]) -> str:
    return next((code for code in NEXT_STEPS if code in codes), 'room')


def _step_for_leak(
    leak: Finding, codes: Collection[str], holders: Sequence[Holder]
) -> str:
    """Return the next step, with the leak first only where ending it would help."""
    where = leak.card or leak.host
    step = f'For the {leak.code}{where and " on "}{where}: {leak.next_step}'
    explained = ['in-use', 'fragmented', 'held-back', 'placed']
    if leak.code == lost_handles.CODE:
        explained += ['room', 'host-failed']
    if _first(codes) in explained:
        return step
    return f'{_next_step(codes, holders)} {step}'


def _next_step(codes: Collection[str], holders: Sequence[Holder]) -> str:
    code = _first(codes)
    if code == 'room' and 'wide-tree' in codes:
        return NEXT_STEPS['wide-tree']
    if code in ('room', 'no-accelerator') and 'fault' in codes:
        return NEXT_STEPS['fault']
    idle = [
        h
        for h in holders
        if h.note not in ('', holder_records.RUNS_ON)
        and h.server_name
        and h.state != 'ACTIVE'
    ]
    if code != 'in-use' or not idle:
        return NEXT_STEPS[code]
    holder = idle[0]
    verb = {
        'VERIFY_RESIZE': 'Confirm or revert the move of',
        'ERROR': 'Repair or delete',
    }.get(holder.state, 'Shelve or delete')
    return f'{verb} server {holder.server_name!r} ({holder.server}), or add cards.'


def _over_quota(
    cloud: Cloud, snapshot: Snapshot, request: Request, project: str | None
) -> list[tuple[str, str]]:
    if not project:
        snapshot.unchecked.add(
            'quota', 'No project is named. Give --project.', failed=False
        )
        return []
    wanted = requests.totals([*request.groups, request.host])
    with snapshot.unchecked.attempt(cloud.keystone, 'quota', False):
        exceeded = quota.exceeded(cloud, snapshot, project, wanted)
        return [('over-quota', message) for message in exceeded]
    return []
