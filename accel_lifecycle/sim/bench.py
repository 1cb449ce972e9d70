"""Our core on one simulated machine, with no OpenStack service around it."""

from collections.abc import Collection, Mapping
import json
import pathlib
import uuid

from oslo_config import cfg

from accel_lifecycle.conf.settings import Settings
from accel_lifecycle.inventory.capacity import HostInventory
from accel_lifecycle.inventory.discovery import Discovery
from accel_lifecycle.lifecycle.claims import Claims
from accel_lifecycle.lifecycle.wiring import Lifecycle
from accel_lifecycle.model.allocation import Allocation
from accel_lifecycle.model.capacity import Capacity
from accel_lifecycle.model.claim import Claim
from accel_lifecycle.model.device import Domain
from accel_lifecycle.sim import hardware
from accel_lifecycle.sim.hypervisor import Hypervisor
from accel_lifecycle.state.notes import Notes

HOST = 'host1'


class NoNova:
    """Knows of no server that comes, moves or has left."""

    def is_this_host(self, name: str) -> bool:
        return name == HOST

    def expected(self) -> set[str]:
        return set()

    def forget(self, server: str) -> None:
        return None

    def departed(self, servers: Collection[str]) -> set[str]:
        return set()

    def staying(self, servers: Collection[str]) -> set[str]:
        return set()

    def project(self, server: str) -> str:
        return 'project'

    def allocation(self, server: str) -> Allocation:
        return Allocation()

    def passthrough(self) -> list[Domain]:
        return []

    def is_new_host(self) -> bool:
        return False

    def may_have_passed_through(self, since: float) -> bool:
        return False

    def moving(self) -> dict[str, str]:
        return {}

    def booting(self, consumers: Collection[str]) -> set[str]:
        return set()

    def cyborg_profiles(self, consumers: Collection[str]) -> dict[str, str]:
        return {}

    def idle_owner(self, server: str) -> tuple[str, str] | None:
        return None

    def needed_for_moves(self, *, of_all: bool) -> dict[str, int]:
        return {}


class Bench:
    """A machine, its hypervisor, and the claims that nova-compute would have.

    Use it inside ``machine.intercept_writes()``. A write that would block a real
    kernel fails with EBUSY here, so that a test fails instead of hanging.
    """

    def __init__(self, folder: str | pathlib.Path, *, iommu: bool = True) -> None:
        self.machine = hardware.Machine(folder, iommu=iommu, refuse_busy=True)
        self.hypervisor = Hypervisor(self.machine)
        self.config_file = self.machine.folder / 'service.conf'
        self.configure()

    def configure(self, *specs: Mapping[str, object], extra: str = '') -> None:
        """Write the config file and restart. ``extra`` is more of the file."""
        lines = [
            '[DEFAULT]',
            f'host = {HOST}',
            '[accel_lifecycle]',
            f'sysfs_root = {self.machine.sysfs_root}',
            f'state_path = {self.machine.folder / "state"}',
            'nova_config_files =',
            *(f'device_spec = {json.dumps(spec)}' for spec in specs),
            extra,
        ]
        self.config_file.write_text('\n'.join(lines))
        self.conf = cfg.ConfigOpts()
        self.conf.register_opt(cfg.StrOpt('host'))
        self.conf(
            [],
            default_config_files=[str(self.config_file)],
            default_config_dirs=[],
            use_env=False,
        )
        self.settings = Settings.load(self.conf)
        self.restart()

    def restart(self) -> None:
        """Forget everything that is not on disk."""
        state = self.settings.state_path
        self.inventory = HostInventory(self.settings, Notes(state / 'compute'))
        self.kinds, self.ledger = self.inventory.kinds, self.inventory.ledger
        self.servers = NoNova()
        self.lifecycle = Lifecycle(self.inventory, self.hypervisor, self.servers)

    @property
    def claims(self) -> Claims:
        return self.lifecycle.claims

    def discovery(self) -> Discovery:
        return self.inventory.discovery()

    def capacity(self) -> dict[str, Capacity]:
        """That of every selected card, by address."""
        return {each.card: each for each in self.inventory.capacity()}

    def claim(self, server: str, address: str) -> Claim:
        """Claim and prepare one device of a provider, as for a new ARQ."""
        offer = self.capacity()[address].offer
        if offer is None:
            raise LookupError(f"{address} is not one of Cyborg's cards")
        arq = str(uuid.uuid4())
        candidates = self.discovery().candidates(offer, offer.handles[0], arq)
        with self.lifecycle.locks.operation(server):
            return self.claims.acquire(server, candidates, f'one of {address}', arq)

    def start(self, server: str) -> None:
        """Start the server's guest with the devices that it has claimed."""
        self.hypervisor.stop(server)
        devices = [claim.device for claim in self.claims.held_by(server)]
        self.hypervisor.start(
            server,
            [device.uuid for device in devices if device.uuid],
            [h for d in devices for h in self.inventory.kind_of(d).hostdevs(d)],
        )

    def boot(self, server: str, address: str) -> Claim:
        claim = self.claim(server, address)
        self.start(server)
        return claim

    def delete(self, server: str) -> None:
        self.hypervisor.remove(server)
        self.claims.reconcile(server, 'its server is deleted')

    def snapshot(self) -> dict[str, object]:
        """All that a guest can leave behind, to compare before and after."""
        machine = self.machine
        return {
            'drivers': {a: f.driver for a, f in machine.functions().items()},
            'mdevs': {u: (m.parent, m.type_id) for u, m in machine.mdevs().items()},
            'definitions': set(self.hypervisor.definitions),
            'vgpu types': machine.vgpu_types(),
            'ledger': self.ledger.read(),
        }
