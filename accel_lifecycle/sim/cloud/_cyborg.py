"""The real Cyborg, which runs in a child process, and what can be read from it."""

from collections.abc import Callable, Iterable, Mapping
from concurrent import futures
import dataclasses
from importlib import metadata
import json
import os
import pathlib
import socket
import subprocess
import sys
import threading
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

import webob

from accel_lifecycle.sim import hardware, tap
from accel_lifecycle.sim._runtime import channel, config, database, keystone
from accel_lifecycle.sim.cloud import _web

_PYTHON = (sys.executable, '-P', '-W', 'ignore', '-m')


@dataclasses.dataclass(frozen=True)
class Arq:
    uuid: str
    state: str
    profile: str
    project_id: str | None
    #: The server's UUID. This and the rest are None until a bind starts.
    server: str | None
    host: str | None
    provider_uuid: str | None
    handle_type: str | None
    handle_info: Mapping[str, str] | None


@dataclasses.dataclass(frozen=True)
class Handle:
    uuid: str
    #: The name of its deployable, which is also its provider's.
    provider: str
    type: str
    info: Mapping[str, str]
    in_use: bool


class _Callbacks:
    """What the child may ask of us."""

    def __init__(
        self, binds: tap.Tap, machine_of: Callable[[str], hardware.Machine]
    ) -> None:
        self._binds = binds
        self._machine_of = machine_of

    def on_bind(self, provider: str) -> None:
        with self._binds.call(provider):
            pass

    def create_mdev(self, host: str, parent: str, type_id: str, uuid: str) -> None:
        self._machine_of(host).create_mdev(parent, type_id, uuid)

    def remove_mdev(self, host: str, uuid: str) -> None:
        self._machine_of(host).remove_mdev(uuid)


class Cyborg(_web.Api):
    """Cyborg's API, with its conductor behind it.

    ``binds`` sees each ARQ just before it takes a handle, as the name of its
    provider. Failing that call gives ``BindFailed``, and pausing it keeps the ARQ
    in ``BindStarted``.
    """

    def __init__(
        self, folder: pathlib.Path, machine_of: Callable[[str], hardware.Machine]
    ) -> None:
        # Before 17, Cyborg takes any header that names the service for 2.0.
        is_old = int(metadata.version('openstack-cyborg').partition('.')[0]) < 17
        version = '2.1' if is_old else 'accelerator 2.1'
        super().__init__({'OpenStack-API-Version': version})
        self.binds = tap.Tap(RuntimeError)
        self.app = self._forward
        self._folder = folder
        self._callbacks = _Callbacks(self.binds, machine_of)
        self._database = database.Database(folder / 'cyborg.db')

    def create_profile(self, name: str, *groups: Mapping[str, str]) -> None:
        """A group looks like ``{'resources:FPGA': '1', 'trait:T': 'required'}``."""
        profile = {'name': name, 'groups': [dict(group) for group in groups]}
        self.request('POST', '/v2/device_profiles', [profile])

    def arqs(self) -> list[Arq]:
        return [
            Arq(
                each['uuid'],
                each['state'],
                each['device_profile_name'],
                each.get('project_id'),
                each['instance_uuid'],
                each['hostname'],
                each['device_rp_uuid'],
                each.get('attach_handle_type') or None,
                each.get('attach_handle_info') or None,
            )
            for each in self.get('/v2/accelerator_requests')['arqs']
        ]

    def devices(self) -> list[dict[str, Any]]:
        """Return the devices as the API shows them."""
        return list(self.get('/v2/devices')['devices'])

    def handles(self) -> list[Handle]:
        """Return the attach handles, from the database: no API shows them."""
        rows = self._database.query(
            'SELECT h.*, d.name FROM attach_handles h '
            'JOIN deployables d ON d.id = h.deployable_id ORDER BY h.id'
        )
        return [
            Handle(
                row['uuid'],
                row['name'],
                row['attach_type'],
                json.loads(row['attach_info']),
                bool(row['in_use']),
            )
            for row in rows
        ]

    def run(self, function: str, *args: object) -> Any:
        """Call ``'package.module:function'`` in Cyborg's process.

        The arguments and the result are pickled. An error raises ``RemoteError``.
        """
        return self._call('run', function, args)

    def patch(self, factory: str, *args: object) -> None:
        """Like ``run``, but enter the result, a context manager, until the reset."""
        self._call('enter', factory, args)

    def _setUp(self) -> None:
        super()._setUp()
        ours, theirs = socket.socketpair()
        module = 'accel_lifecycle.sim._cyborg'
        with theirs, open(self._folder / 'cyborg.log', 'a') as log:
            child = subprocess.Popen(
                [*_PYTHON, module, str(theirs.fileno()), self._folder],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                env=os.environ | {'PYTHONPATH': os.pathsep.join(sys.path)},
                # Ctrl-C is for us. We then end the child ourselves.
                start_new_session=True,
            )
        self.addCleanup(child.wait)
        self.addCleanup(child.kill)
        self._child = channel.Channel(ours, self._callbacks)
        threading.Thread(target=self._child.serve, daemon=True).start()

    def _start(self, endpoints: Mapping[str, str]) -> None:
        """Begin to start the services. The first call to them waits for the rest."""
        identity = endpoints['identity']
        self._config: config.Sections = {
            'DEFAULT': {
                'host': 'controller',
                'transport_url': 'fake:/',
                'rpc_response_timeout': 20,
                'state_path': self._folder,
            },
            'database': self._database.options,
            'oslo_messaging_notifications': {'driver': 'noop'},
            'nova': keystone.credentials(keystone.CYBORG, identity),
            'placement': keystone.credentials(keystone.CYBORG, identity),
        }
        config.write(self._folder / 'cyborg.conf', self._config)
        pool = futures.ThreadPoolExecutor(1)
        self._started = pool.submit(self._child.call, 'start', self._folder, endpoints)
        pool.shutdown(wait=False)

    def _call(self, method: str, *args: object) -> Any:
        if error := self._started.exception():
            log = (self._folder / 'cyborg.log').read_text()
            raise channel.RemoteError(f'Cyborg did not start: {error}\n{log}')
        return self._child.call(method, *args)

    def _forward(
        self, environ: WSGIEnvironment, start_response: StartResponse
    ) -> Iterable[bytes]:
        request = webob.Request(environ)
        status, headers, body = self._call(
            'request', request.method, request.url, dict(request.headers), request.body
        )
        start_response(status, headers)
        return [body]
