"""One host's libvirt, as a test sees it."""

from collections.abc import Callable, Mapping
import contextlib
import threading

from accel_lifecycle.sim import hardware, tap
from accel_lifecycle.sim.libvirt import (
    _connection,
    _errors,
    _guests,
    _mdevctl,
    _session,
    _udev,
)


class Daemon:
    """libvirt on one machine. It outlives its clients, and its files a reboot.

    ``tap`` sees each call as its name and then the UUID or address that it is
    about, such as ``nodedev.destroy 4f1c...``. The calls that change things are:

    - ``defineXML``, and ``domain.`` followed by ``create``, ``destroy``,
      ``shutdown``, ``undefine``, ``suspend``, ``resume``, ``managedSave``,
      ``attachDevice`` or ``detachDevice``.
    - ``nodeDeviceCreateXML``, ``nodeDeviceDefineXML``, and ``nodedev.`` followed
      by ``create``, ``destroy``, ``undefine``, ``setAutostart``, ``detach`` or
      ``reAttach``.
    - For a live migration: ``domain.migrate`` on the source, ``domain.arrive`` on
      the destination, and ``domain.depart`` on the source. If the last one fails,
      the migration reports failure although the destination runs the guest.

    :param peers: The daemons that a domain can migrate to, by host name.
    """

    def __init__(
        self,
        machine: hardware.Machine,
        hostname: str = 'compute1',
        peers: Mapping[str, 'Daemon'] | None = None,
    ) -> None:
        self.machine = machine
        self.hostname = hostname
        self.peers = {} if peers is None else peers
        self.tap = tap.Tap(_errors.internal)
        #: Without this in the kernel, a live migration of a vGPU fails on its way.
        self.tracks_dirty_pages = True
        #: The host's size. Set it before connecting.
        self.cores, self.memory_gib = 16, 256
        self._running = True
        # libvirt lists from a hash table, whose order is another in each run.
        self._lists_backwards = False
        self._lock = threading.RLock()
        self._guests = _guests.Guests(machine)
        self._mdevctl = _mdevctl.Mdevctl(machine)
        self._udev = _udev.Udev(machine)

    @property
    def version(self) -> int:
        """libvirt's own, as a number: 8.0.0 is 8_000_000. Set it before connecting."""
        return self._guests.version

    @version.setter
    def version(self, value: int) -> None:
        self._guests.version = value

    @property
    def running(self) -> bool:
        """Clear this to refuse every call. Guests keep running."""
        return self._running

    @running.setter
    def running(self, value: bool) -> None:
        if value and not self._running:
            self._udev.enumerate()
            self._lists_backwards = not self._lists_backwards
        self._running = value

    def connect(
        self, checkpoint: Callable[[], None] = lambda: None
    ) -> _connection.Connection:
        """Open a ``virConnect``. ``checkpoint`` runs around each of its calls."""
        if not self.running:
            raise _errors.unreachable()
        return _connection.Connection(_session.Session(self, checkpoint))

    def guests(self) -> dict[str, _guests.Guest]:
        """Return the domains, running or not, by UUID."""
        with self._lock:
            return {u: state.describe() for u, state in self._guests.by_uuid.items()}

    def definitions(self) -> dict[str, _mdevctl.Definition]:
        """Return the mdevs that are defined, active or not, by UUID."""
        with self._lock:
            return dict(self._mdevctl.definitions)

    def define_mdev(
        self, parent: str, type_id: str, uuid: str, autostart: bool = False
    ) -> None:
        """Act as ``mdevctl define``, which checks neither parent nor type."""
        with self._lock:
            self._mdevctl.define(_mdevctl.Definition(uuid, parent, type_id, autostart))

    def overlook_mdev(self, uuid: str) -> None:
        """Miss the event of an existing mdev, so that only the kernel lists it."""
        with self._lock:
            self._mdevctl.overlook(uuid)

    def lag_mdev_starts(self, seconds: float) -> None:
        """Call a defined mdev inactive for this long after it has been started."""
        self._mdevctl.start_lag = seconds

    def lag_mdev_parents(self, seconds: float) -> None:
        """Show no mdev types of a parent for this long after its uevent.

        The default is 2 seconds. There is no lag while the machine sends no events.
        """
        self._udev.lag = seconds

    def stop_guests(self) -> None:
        """End every QEMU process, as a power cut does."""
        with self._lock:
            for state in list(self._guests.by_uuid.values()):
                if state.run:
                    self._guests.stop(state)

    def autostart_mdevs(self) -> None:
        """Act as mdevctl's udev rule, which on some distributions never runs."""
        with self._lock:
            for definition in self._mdevctl.definitions.values():
                if definition.autostart:
                    with contextlib.suppress(OSError):
                        self.machine.create_mdev(
                            definition.parent, definition.type_id, definition.uuid
                        )
