"""Tells what has gone wrong for a server that has a host."""

from collections.abc import Iterator

from accel_lifecycle.api._read import server_actions
from accel_lifecycle.api._read.records import Server
from accel_lifecycle.api._read.snapshot import Snapshot
from accel_lifecycle.cloud.clients import Client
from accel_lifecycle.model.condition import Fault, State

RESET = 'Run "openstack server set --state active" on it.'
# A build that has not changed for so many seconds has outlasted Nova's own limits.
_BUILD_TIMEOUT = 1800


def is_stuck(snapshot: Snapshot, server: Server) -> bool:
    node = snapshot.nodes.get(server.node)
    if node and node.state == 'down':
        return bool(server.task) or server.status == 'BUILD'
    return server.status == 'BUILD' and snapshot.age(server.changed) > _BUILD_TIMEOUT


def runs_in_error(snapshot: Snapshot, server: Server) -> bool:
    """Tell whether a failed live migration has left it in ERROR, yet running."""
    node = snapshot.nodes.get(server.node)
    migrations = snapshot.migrations_of[server.uuid]
    if server.status != 'ERROR' or server.task or not (node and migrations):
        return False
    last = max(migrations, key=lambda each: each.changed or 0)
    if last.kind != 'live-migration' or not last.has_failed:
        return False
    local = snapshot.local_on(server.node)
    if local and local.guests is not None:
        guest = local.guests.get(server.uuid)
        return bool(guest and guest.domain.running)
    has_failed_since = (server.fault_time or 0) > (last.changed or 0)
    return server.was_running and node.state != 'down' and not has_failed_since


def of_its_host(snapshot: Snapshot, server: Server) -> Iterator[tuple[str, str]]:
    """Yield the code and message of each trouble with its host or its cards."""
    host, node = snapshot.host_of(server.node), snapshot.nodes.get(server.node)
    is_down = node is not None and node.state == 'down'
    if is_stuck(snapshot, server):
        unchanged = f'it has not changed in {_BUILD_TIMEOUT // 60} minutes'
        why = f'{host} is down' if is_down else unchanged
        task = server.task or 'none'
        yield 'stuck', f'It is {server.status} with the task {task}, and {why}.'
    elif is_down:
        yield 'host-down', f'The host is down: {host}.'
    elif runs_in_error(snapshot, server):
        yield (
            'runs-in-error',
            f'A live migration has left it in ERROR, but its guest runs on {host}.',
        )
    for rp in snapshot.providers:
        if server.uuid not in rp.amounts:
            continue
        for each in snapshot.conditions_of(rp):
            if each.state is State.FAULTY and each.concerns(server.uuid):
                code = 'card-missing' if each.cause == Fault.MISSING else 'card-faulty'
                yield code, f'It has {rp.name}. {each}'


def of_its_last_action(nova: Client, server: Server) -> Iterator[tuple[str, str]]:
    """Yield why its last action failed, unless that was its boot."""
    for action in server_actions.history(nova, server.uuid)[:1]:
        if action.name != 'create' and (cause := server_actions.cause(nova, action)):
            yield 'action-failed', f'Its last action, {action.name}, failed: {cause}'
            # A nova-compute that starts aborts its migrations, and here found no guest.
            if (
                action.name == 'live-migration'
                and f'Instance {server.uuid} could not be found' in cause
                and (migration := server_actions.last_migration(nova, server.uuid))
                and migration.destination
            ):
                yield (
                    'guest-left',
                    'Its guest had gone from its host, and may have reached '
                    f'{migration.destination} while nova-compute was down.',
                )
        elif action.name.startswith(('live-migration', 'live_migration')):
            # Nova records no failed event for a migration that it has rolled back.
            migration = server_actions.last_migration(nova, server.uuid)
            if migration and migration.has_failed:
                yield (
                    'action-failed',
                    f'Its last live migration ended as {migration.status}, and it has '
                    'stayed '
                    'on '
                    'its '
                    'host. '
                    "nova-compute's "
                    'log '
                    'there '
                    'has '
                    'the '
                    'cause. '
                    'If '
                    'a '
                    'nova-compute '
                    'died '
                    'during '
                    'the '
                    'migration, '
                    'the '
                    "server's "
                    'folder '
                    'may '
                    'be '
                    'left '
                    'on '
                    'the '
                    'destination. '
                    'The '
                    'next '
                    'migration '
                    'then '
                    'fails '
                    'and '
                    'removes '
                    'the '
                    'folder, '
                    'so '
                    'try '
                    'twice.'
                    '',
                )


def failed_hosts(nova: Client, server: str) -> list[server_actions.Failure]:
    """Return the failure of each host that could not prepare a boot's devices."""
    return [
        failure
        for action in server_actions.history(nova, server)
        if action.name == 'create'
        for failure in server_actions.failures(nova, action)
        if failure.is_ours
    ]


def how_to_leave(server: Server | None) -> str:
    """Return the step that takes a server off a card on which it cannot stay."""
    if server and server.accelerators.cyborg_profile:
        return how_to_reshelve(server)
    return _after_reset(
        server,
        'Cold-migrate the server, and confirm the migration. If no other host has '
        'room, shelve it, and unshelve it once a card is free.',
    )


def how_to_reshelve(server: Server | None) -> str:
    """Return the step that gives it a new allocation and new ARQs.

    Only the owner's unshelve puts the ARQs into the server's own project.
    """
    return _after_reset(server, 'Shelve the server, and have its owner unshelve it.')


def _after_reset(server: Server | None, step: str) -> str:
    """Put a reset first for a server in ERROR, which Nova cannot move or shelve."""
    return f'{RESET} {step}' if server and server.status == 'ERROR' else step
