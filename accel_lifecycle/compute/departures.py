"""Finds the servers that have left this host without the driver being told.

That happens on the source of a resize that fails on the destination, and on the
destination of a live migration that is given up after its checks.
"""

from collections.abc import Collection
from typing import Any

from nova import context as nova_context
from nova import objects


def find(servers: Collection[str], host: str, node: str) -> set[str]:
    """Those that Nova has deleted or has elsewhere, with no move under way."""
    if not servers:
        return set()
    context = nova_context.get_admin_context(read_deleted='yes')
    instances = objects.InstanceList.get_by_filters(
        context, {'uuid': list(servers)}, expected_attrs=[]
    )
    gone = {instance.uuid for instance in instances if _is_gone(instance, host)}
    if gone:
        alive = {instance.uuid for instance in instances if not instance.deleted}
        gone -= moving(host, node) & alive
    return gone


def moving(host: str, node: str) -> set[str]:
    """The servers whose move to or from here is under way, or awaits its confirm."""
    moves = objects.MigrationList.get_in_progress_by_host_and_node(
        nova_context.get_admin_context(), host, node
    )
    return {move.instance_uuid for move in moves}


def _is_gone(instance: Any, host: str) -> bool:
    return bool(instance.deleted) or (
        instance.host != host
        and not instance.task_state
        and instance.vm_state != 'resized'
    )
