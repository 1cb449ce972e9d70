"""An InfiniBand adapter, as far as its node description."""

from typing import Unpack

from accel_lifecycle.sim.hardware import _card
from accel_lifecycle.sim.hardware._kernel import driver as drivers
from accel_lifecycle.sim.hardware._kernel import tree

_FIRMWARE_DESCRIPTION = 'MT4123 ConnectX6   Mellanox Technologies'
_DESCRIPTION_BYTES = 64


class _Mlx5(drivers.Driver):
    def __init__(self, device_name: str | None) -> None:
        super().__init__('mlx5_core')
        self.device_name = ''
        self._boot_name = device_name
        self._description = _FIRMWARE_DESCRIPTION
        self._binding: drivers.Binding | None = None

    def probe(self, binding: drivers.Binding) -> None:
        self._binding = binding
        self._description = _FIRMWARE_DESCRIPTION
        number = binding.free_number('infiniband', 'mlx5_')
        self.register(self._boot_name or f'mlx5_{number}', 'add')

    def remove(self, binding: drivers.Binding) -> None:
        self._binding = None
        binding.announce('remove', 'infiniband', f'infiniband/{self.device_name}')

    def register(self, name: str, action: str) -> None:
        binding = self._binding
        if binding is None:
            raise ValueError('The adapter is not on its driver, so it has no name')

        def store(text: str) -> None:
            kept = text.encode()[:_DESCRIPTION_BYTES]
            self._description = kept.decode(errors='ignore')
            binding.set_text(f'infiniband/{name}/node_desc', self._description)

        folder: dict[str, tree.Entry] = {
            'device': tree.Link(binding.path),
            'node_desc': tree.Writable(store, self._description),
            'node_type': '1: CA',
        }
        binding.clear()
        binding.add({'infiniband': {name: folder}})
        binding.add_to_class('infiniband', f'infiniband/{name}')
        self.device_name = name
        binding.announce(action, 'infiniband', f'infiniband/{name}')


class RdmaDevice(_card.Card):
    """An adapter that can be renamed."""

    def __init__(self, spec: _card.FunctionSpec, driver: _Mlx5) -> None:
        super().__init__(spec)
        self._driver = driver

    @property
    def name(self) -> str:
        """Its name under ``/sys/class/infiniband``, once it is plugged in."""
        return self._driver.device_name

    def rename(self, name: str) -> None:
        """Rename it as udev does. The description stays as it was."""
        self._driver.register(name, 'move')


def rdma_device(
    address: str, name: str | None = None, **options: Unpack[_card.Options]
) -> RdmaDevice:
    """A ConnectX-6. By default it takes the first free name of ``mlx5_N``."""
    driver = _Mlx5(name)
    spec = _card.FunctionSpec(address, '15b3', '101b', '0207', driver, **options)
    return RdmaDevice(spec, driver)
