"""The way that every call takes from a client to the daemon."""

from collections.abc import Callable, Iterator
import contextlib
import dataclasses
import typing

from accel_lifecycle.sim.libvirt import _errors

if typing.TYPE_CHECKING:
    from accel_lifecycle.sim.libvirt import _daemon


@dataclasses.dataclass
class Session:
    daemon: '_daemon.Daemon'
    #: Does not return once the client has been killed.
    checkpoint: Callable[[], None]

    @contextlib.contextmanager
    def call(self, name: str, subject: str = '', locked: bool = True) -> Iterator[None]:
        self.checkpoint()
        if not self.daemon.running:
            raise _errors.unreachable()
        with self.daemon.tap.call(f'{name} {subject}'.rstrip()):
            self.checkpoint()
            with self.daemon._lock if locked else contextlib.nullcontext():
                yield
        self.checkpoint()
