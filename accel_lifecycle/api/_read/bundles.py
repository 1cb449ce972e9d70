"""Tells which server has each card of a bundle, which Placement counts as one."""

from collections.abc import Sequence

from accel_lifecycle.api._read.records import ProviderRecord
from accel_lifecycle.api._read.snapshot import Snapshot
from accel_lifecycle.api._results import Member
from accel_lifecycle.model import condition_traits
from accel_lifecycle.model.condition import drain_reason, summarize


def addresses(snapshot: Snapshot, rp: ProviderRecord) -> Sequence[str]:
    """Return the addresses of a bundle's cards. Any other provider has none."""
    local = snapshot.local_card(rp)
    return local.members if local and len(local.members) > 1 else rp.members


def members(snapshot: Snapshot, rp: ProviderRecord) -> tuple[Member, ...]:
    found, holders = [], servers(snapshot, rp)
    for address in addresses(snapshot, rp):
        own = [c for c in snapshot.conditions_of(rp) if c.member in ('', address)]
        condition, cause = summarize(own)
        found.append(
            Member(
                address=address,
                server=holders.get(address),
                condition=condition,
                cause=cause,
                drain_reason=drain_reason(own),
            )
        )
    return tuple(found)


def servers(snapshot: Snapshot, rp: ProviderRecord) -> dict[str, str]:
    """Return each card's server, which is empty for a free one, as far as known.

    Its host names them in its periodic task, so only a name that still has an
    allocation counts. Until all of those are named, no card is known to be free. Nor is
    one while the bundle is held back, as for a guest of Nova's own passthrough.
    """
    if not (cards := addresses(snapshot, rp)):
        return {}
    if (local := snapshot.local_on(rp.node)) and local.claims is not None:
        claims = local.claims
        return {
            card: next((c.server for c in claims if c.device.takes_whole(card)), '')
            for card in cards
        }
    allocated = {snapshot.server_of(consumer) for consumer in rp.amounts}
    if len(allocated) == 1 and rp.used == len(cards):
        return dict.fromkeys(cards, min(allocated))
    said = condition_traits.holders_in(rp.traits)
    said |= {each.member: each.server for each in rp.conditions if each.server}
    named = {card: said[card] for card in cards if said.get(card) in allocated}
    is_complete = allocated <= {*named.values()} and len(named) >= rp.used
    is_sure = is_complete and not rp.is_withheld
    return dict.fromkeys(cards if is_sure else (), '') | named
