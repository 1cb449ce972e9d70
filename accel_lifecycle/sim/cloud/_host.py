"""A compute host: a machine, its libvirt, its nova-compute and its cyborg-agent."""

from collections.abc import Callable, Mapping, Sequence
import contextlib
import dataclasses
import json
import pathlib
import shutil
import typing
from typing import Any, TypeVar

from nova import context

from accel_lifecycle.sim import hardware, libvirt
from accel_lifecycle.sim._runtime import config, process

if typing.TYPE_CHECKING:
    from accel_lifecycle.sim.cloud import _cloud

T = TypeVar('T')

_LIFECYCLE_DRIVERS = (
    'lifecycle_vgpu_driver',
    'lifecycle_fpga_driver',
    'lifecycle_pci_driver',
)


@dataclasses.dataclass(frozen=True)
class HostConfig:
    """What the operator put in a host's nova.conf and cyborg.conf."""

    #: The lines of ``[accel_lifecycle] device_spec``. A string is used as it is.
    device_spec: Sequence[Mapping[str, object] | str] = ()
    #: Nova's ``[devices]``: the cards of each mdev type. No cards means any.
    nova_vgpus: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    #: Cyborg's ``enabled_drivers``: by default ours, if there is a ``device_spec``.
    #: Without drivers, the host has no agent.
    drivers: Sequence[str] | None = None
    #: Run Nova's own driver instead of ours.
    stock: bool = False
    #: More options, by section. A list repeats its option, and None removes it.
    nova_conf: config.Sections = dataclasses.field(default_factory=dict)
    cyborg_conf: config.Sections = dataclasses.field(default_factory=dict)


class Host:
    """Made by ``Cloud.add_host``. Services stop as if by ``kill -9``.

    A killed nova-compute's threads freeze at their next call to libvirt, a
    database, the broker or an API. So ``kill_compute`` as a tap's callback is a
    crash at that very call.
    """

    def __init__(self, cloud: '_cloud.Cloud', name: str, settings: HostConfig) -> None:
        self.name = name
        self.config = settings
        self.folder = cloud.folder / 'hosts' / name
        self.machine = hardware.Machine(self.folder)
        # Nothing happens by itself, unless a test turns this on.
        self.machine.sends_events = False
        self.libvirt = libvirt.Daemon(self.machine, name, cloud._daemons)
        #: The files that the services read, written at each start.
        self.nova_conf = self.folder / 'etc/nova/nova.conf'
        self.cyborg_conf = self.folder / 'etc/cyborg/cyborg.conf'
        #: ``[accel_lifecycle] state_path``.
        self.state_path = self.folder / 'var/lib/accel-lifecycle'
        #: Nova's ``instances_path``, with a folder for each server's disks.
        self.instances_path = self.folder / 'var/lib/nova/instances'
        self._cloud = cloud
        self._address = f'127.0.0.{len(cloud.hosts) + 2}'
        self._processes: list[process.Process] = []
        self._compute: Any = None
        self._forced_down = False
        self._has_power = True
        # False leaves the config files as someone has edited them.
        self._writes_config = True
        self._cleanups = contextlib.ExitStack()
        self._cleanups.callback(shutil.rmtree, self.folder, ignore_errors=True)
        self._cleanups.enter_context(self.machine.intercept_writes())

    def __repr__(self) -> str:
        return f'<Host {self.name}>'

    @property
    def driver(self) -> Any:
        """The running nova-compute's driver. Call it through ``in_compute``."""
        return self._manager.driver

    def configure(self, **changes: Any) -> None:
        """Change fields of ``config``. Each service sees that when it next starts."""
        self.config = dataclasses.replace(self.config, **changes)

    # nova-compute

    def restart_compute(self, **changes: Any) -> None:
        """Start a new nova-compute, after ``configure(**changes)``.

        The old one is killed first. What stops the new one is raised.
        """
        self.kill_compute()
        self.configure(**changes)
        self._write_config()
        owner = process.Process(
            f'nova-compute@{self.name}', config.FileConfig(self.nova_conf)
        )
        self._processes.append(owner)
        try:
            self._compute = self._run('start-up', self._cloud.nova._start_compute)
        except BaseException:
            owner.kill()
            raise
        if self._compute:
            self._cleanups.callback(self.driver.cleanup_host, self.name)
            self._force_down(False)

    def kill_compute(self) -> None:
        """Nova does not notice, so requests for this host wait in its queue."""
        self._compute = None
        for each in self._processes:
            each.kill()

    def run_periodic_tasks(self, *names: str) -> None:
        """Run the named tasks of nova-compute, due or not; by default all of them.

        The driver's turn comes in ``update_available_resource``.
        """
        manager = self._manager
        tasks = dict(manager._periodic_tasks)
        # That one runs qemu-img.
        del tasks['_run_image_cache_manager_pass']

        def run() -> None:
            for name in names or tasks:
                tasks[name](manager, context.get_admin_context())

        self._run('periodic tasks', run)

    def refresh_providers(self) -> None:
        """Empty Nova's cache of Placement, as five minutes or a SIGHUP would."""
        self.in_compute(self._manager.reportclient.clear_provider_cache)

    def in_compute(self, function: Callable[[], T]) -> T | None:
        """Run a function inside nova-compute. Return None if that is killed."""
        return self._run('in_compute', function)

    # cyborg-agent

    def restart_agent(self, **changes: Any) -> None:
        """Start a new agent, after ``configure(**changes)``, and make it report."""
        self.kill_agent()
        self.configure(**changes)
        self._write_config()
        if self._drivers:
            self._cloud.cyborg._call('start_agent', self.name, self.cyborg_conf)
            self.report()

    def kill_agent(self) -> None:
        self._cloud.cyborg._call('kill_agent', self.name)

    def report(self) -> None:
        """Make the agent report now. It never does so by itself."""
        self._cloud.cyborg._call('report', self.name)

    def in_agent(self, function: str, *args: object) -> Any:
        """Like ``Cyborg.run``, but with this agent's configuration."""
        return self._cloud.cyborg._call('run_in_agent', self.name, function, args)

    # The whole host

    def start(self) -> None:
        """Start both services, or restart them."""
        self._has_power = self.libvirt.running = True
        self.restart_compute()
        self.restart_agent()

    def take_down(self) -> None:
        """Kill both services, and tell Nova that the host is down. Guests run on."""
        self.kill_compute()
        self.kill_agent()
        self._force_down(True)

    def power_off(self) -> None:
        """Take the host down, with its guests and mdevs. Its files stay."""
        self.take_down()
        self._has_power = self.libvirt.running = False
        self.libvirt.stop_guests()
        self.machine.reboot()

    def reboot(self, resume_guests: bool = True) -> None:
        """Power off and start, with ``resume_guests_state_on_host_boot`` as given."""
        self.power_off()
        resume = {'DEFAULT': {'resume_guests_state_on_host_boot': resume_guests}}
        self.configure(nova_conf=config.merge(self.config.nova_conf, resume))
        self.start()

    @property
    def _manager(self) -> Any:
        if self._compute is None:
            raise RuntimeError(f'nova-compute is not running on {self.name}')
        return self._compute.manager

    @property
    def _drivers(self) -> Sequence[str]:
        if self.config.drivers is not None:
            return self.config.drivers
        return _LIFECYCLE_DRIVERS if self.config.device_spec else ()

    def _run(self, name: str, function: Callable[[], T]) -> T | None:
        with process.inside(self._processes[-1]):
            future = process.complete(name, function, self._cloud.timeout)
        return future.result() if future.done() else None

    def _force_down(self, down: bool) -> None:
        if down != self._forced_down:
            nova = self._cloud.nova
            (service,) = nova.get(f'/v2.1/os-services?host={self.name}')['services']
            path = f'/v2.1/os-services/{service["id"]}'
            nova.request('PUT', path, {'forced_down': down})
            self._forced_down = down

    def _write_config(self) -> None:
        if not self._writes_config:
            return
        settings = self.config
        for folder in (self.instances_path, self.state_path):
            folder.mkdir(parents=True, exist_ok=True)
        ours = {
            'sysfs_root': self.machine.sysfs_root,
            'state_path': self.state_path,
            'nova_config_files': self.nova_conf,
            'device_spec': [
                spec if isinstance(spec, str) else json.dumps(spec)
                for spec in settings.device_spec
            ],
        }
        package = 'libvirt' if settings.stock else 'accel_lifecycle'
        nova: config.Sections = {
            'DEFAULT': {
                'host': self.name,
                'my_ip': self._address,
                'state_path': self.instances_path.parent,
                'use_cow_images': False,
                'compute_driver': f'{package}.LibvirtDriver',
            },
            'accel_lifecycle': ours,
            'devices': {'enabled_mdev_types': ','.join(settings.nova_vgpus) or None},
            **{
                f'mdev_{type_id}': {'device_addresses': ','.join(cards) or None}
                for type_id, cards in settings.nova_vgpus.items()
            },
        }
        cyborg: config.Sections = {
            'DEFAULT': {'host': self.name},
            'agent': {
                'enabled_drivers': ','.join(self._drivers),
                'resource_provider_name': self.name,
            },
            'accel_lifecycle': ours,
        }
        _write(self.nova_conf, self._cloud.nova._config, nova, settings.nova_conf)
        _write(
            self.cyborg_conf, self._cloud.cyborg._config, cyborg, settings.cyborg_conf
        )

    def _release_threads(self) -> None:
        """Let go of every thread that is frozen, paused or blocked on this host."""
        for each in self._processes:
            each.reap()
        self.libvirt.tap.cancel_all()
        self.machine.reboot()


def _write(path: pathlib.Path, *layers: config.Sections) -> None:
    config.write(path, config.merge(*layers))
