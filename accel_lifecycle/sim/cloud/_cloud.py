"""The cloud as a whole."""

from collections.abc import Mapping
import itertools
import os
import pathlib
import tempfile
from typing import Any, ClassVar

import fixtures
from keystoneauth1 import session

from accel_lifecycle.sim import hardware, libvirt
from accel_lifecycle.sim._runtime import (
    broker,
    config,
    database,
    keystone,
    logs,
    process,
    uevents,
)
from accel_lifecycle.sim.cloud import (
    _cyborg,
    _disks,
    _host,
    _hypervisor,
    _nova,
    _placement,
    _server,
    _steering,
    _web,
)
from accel_lifecycle.state import statefile


class Cloud(fixtures.Fixture):
    """Nova, Cyborg and Placement, with no hosts yet. It is also a context manager.

    Every method may be called from any thread, or from a tap's callback.

    :param stock: Give the hosts Nova's own driver, unless they say otherwise.
    :param timeout: Seconds after which a wait raises TimeoutError.
    """

    nova: _nova.Nova
    cyborg: _cyborg.Cyborg
    placement: _placement.Placement

    _has_run: ClassVar[bool] = False

    def __init__(self, *, stock: bool = False, timeout: float = 300) -> None:
        self.stock = stock
        self.timeout = timeout
        self.hosts: dict[str, _host.Host] = {}
        #: Keystone's registered limits, such as ``class:VGPU``. Nova enforces none.
        self.limits: dict[str, int] = {}
        self._daemons: dict[str, libvirt.Daemon] = {}
        self._numbers = itertools.count(1)

    def add_host(
        self,
        *cards: hardware.Card,
        name: str | None = None,
        start: bool = True,
        **settings: Any,
    ) -> _host.Host:
        """Add a host: compute1, compute2 and so on.

        :param start: False leaves time to prepare the machine before ``start()``.
        :param settings: The fields of ``HostConfig``.
        """
        name = name or f'compute{len(self.hosts) + 1}'
        if name in self.hosts:
            raise ValueError(f'There is already a host called {name}')
        settings.setdefault('stock', self.stock)
        host = self.hosts[name] = _host.Host(self, name, _host.HostConfig(**settings))
        self._daemons[name] = host.libvirt
        host.machine.plug(*cards)
        if start:
            host.start()
        return host

    def create_flavor(
        self, extra_specs: Mapping[str, str] | None = None, name: str | None = None
    ) -> str:
        """Create a small flavor and return its name, which is also its id."""
        name = name or f'flavor{next(self._numbers)}'
        flavor = {'id': name, 'name': name, 'vcpus': 1, 'ram': 512, 'disk': 1}
        self.nova.request('POST', '/v2.1/flavors', {'flavor': flavor})
        if extra_specs:
            path = f'/v2.1/flavors/{name}/os-extra_specs'
            self.nova.request('POST', path, {'extra_specs': dict(extra_specs)})
        return name

    def boot(
        self,
        flavor: str,
        host: _host.Host | None = None,
        name: str | None = None,
        *,
        user: keystone.User = keystone.TENANT,
    ) -> _server.Server:
        """Boot a server in the user's project. See ``Server`` for how this can fail."""
        name = name or f'server{next(self._numbers)}'
        body = {
            'name': name,
            'flavorRef': flavor,
            'imageRef': _nova.IMAGE,
            'networks': 'none',
        }
        created = self._operate('POST', '/v2.1/servers', {'server': body}, host, user)
        server = _server.Server(self, created['server']['id'], name)
        server._check('boot')
        return server

    def servers(self) -> list[_server.Server]:
        listed = self.nova.request('GET', '/v2.1/servers', user=keystone.TENANT)
        return [_server.Server(self, s['id'], s['name']) for s in listed['servers']]

    def settle(self) -> None:
        """Wait until no service is working, even on a request that came late."""
        process.settle(self.timeout)
        self.cyborg._call('settle', self.timeout)
        process.settle(self.timeout)

    def logs(self) -> dict[str, str]:
        """Return what ``nova``, with Placement, and ``cyborg`` logged since a reset."""
        return {path.stem: path.read_text() for path in self.folder.glob('*.log')}

    def reset(self) -> None:
        """Remove the hosts, the taps' rules, and everything in the databases."""
        self._remove_hosts()
        self.cyborg._call('reset')
        process.settle(self.timeout)
        self._broker.purge()
        self.nova._reset()
        self.placement._reset()
        self.limits.clear()
        self._numbers = itertools.count(1)
        for each in self._taps:
            each.forget_calls()
        for path in self.folder.glob('*.log'):
            os.truncate(path, 0)

    def _setUp(self) -> None:
        if Cloud._has_run:
            raise RuntimeError('Nova starts once in a process. Use reset() instead.')
        Cloud._has_run = True
        # Nova takes a disk below /dev, as in /dev/shm, for an LVM volume.
        root = '/tmp' if tempfile.gettempdir().startswith('/dev/') else None
        scratch = tempfile.TemporaryDirectory(
            prefix='accel-lifecycle-', dir=root, ignore_cleanup_errors=True
        )
        self.addCleanup(scratch.cleanup)
        self.folder = pathlib.Path(scratch.name).resolve()
        self.useFixture(fixtures.EnvironmentVariable('no_proxy', _web.LOOPBACK))
        self.useFixture(logs.LogFile(self.folder / 'nova.log'))
        self.useFixture(process.Isolation())
        self.useFixture(config.PerProcess())
        self.useFixture(uevents.PerHost())
        libraries = hardware.intercept_libraries(self._callers_machine)
        libraries.__enter__()
        self.addCleanup(libraries.__exit__, None, None, None)
        self.useFixture(database.SharedByThreads())
        self.useFixture(_hypervisor.Hypervisors(self._daemons))
        self.useFixture(_disks.Disks(self.hosts))
        self._broker = self.useFixture(broker.Broker())
        self._freeze_killed_clients()
        self._keep_removed_hosts_from_writing()
        self._start_services()
        self.addCleanup(self._kill_hosts)

    def _callers_machine(self) -> hardware.Machine | None:
        """Only a nova-compute has NVIDIA's libraries."""
        process.checkpoint()
        caller = process.current()
        host = (
            self.hosts.get(caller.name.removeprefix('nova-compute@'))
            if caller
            else None
        )
        return host.machine if host else None

    def _start_services(self) -> None:
        self.cyborg = self.useFixture(
            _cyborg.Cyborg(self.folder, lambda name: self.hosts[name].machine)
        )
        self.placement = self.useFixture(_placement.Placement())
        self.nova = self.useFixture(_nova.Nova())
        self._taps = (
            self.cyborg.tap,
            self.cyborg.binds,
            self.nova.tap,
            self.placement.tap,
        )
        identity = self.useFixture(_web.Api())
        endpoints = {
            'accelerator': f'{self.cyborg.url}/v2',
            'compute': f'{self.nova.url}/v2.1',
            'identity': identity.url,
            'placement': self.placement.url,
        }
        self._catalog = dict(endpoints)
        identity.app = keystone.Keystone(self._catalog, self.limits)
        self.placement._start(self.folder, endpoints)
        self.cyborg._start(endpoints)
        self.nova._start(self.folder, endpoints)

    def _freeze_killed_clients(self) -> None:
        request = session.Session.request

        def request_if_alive(*args: Any, **kwargs: Any) -> Any:
            process.checkpoint()
            try:
                return request(*args, **kwargs)
            finally:
                process.checkpoint()

        self.useFixture(
            fixtures.MockPatchObject(session.Session, 'request', request_if_alive)
        )

    def _keep_removed_hosts_from_writing(self) -> None:
        """End a thread that outlasts its host before it writes the next one's files."""
        make_folder = statefile.make_folder

        def make_unless_removed(folder: pathlib.Path) -> None:
            process.exit_if_reaped()
            make_folder(folder)

        self.useFixture(
            fixtures.MockPatchObject(statefile, 'make_folder', make_unless_removed)
        )

    def _operate(
        self,
        method: str,
        path: str,
        body: object = None,
        host: _host.Host | None = None,
        user: keystone.User = keystone.TENANT,
    ) -> Any:
        def request() -> Any:
            _steering.destination.set(host.name if host else None)
            return self.nova.request(method, path, body, user)

        with process.inside(None):
            return process.complete(f'{method} {path}', request, self.timeout).result()

    def _kill_hosts(self) -> None:
        for host in self.hosts.values():
            host.kill_compute()

    def _remove_hosts(self) -> None:
        self._kill_hosts()
        for host in self.hosts.values():
            host._release_threads()
        for each in self._taps:
            each.cancel_all()
        process.settle(self.timeout, reaped=True)
        for host in self.hosts.values():
            host._cleanups.close()
        self.hosts.clear()
        self._daemons.clear()
