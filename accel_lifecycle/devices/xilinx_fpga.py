"""Xilinx Alveo cards: a management function and a user function, as one card."""

import contextlib
import glob

from accel_lifecycle import errors
from accel_lifecycle.devices.base import Card
from accel_lifecycle.devices.programmable import ProgrammableFpga
from accel_lifecycle.host import sysfs
from accel_lifecycle.host.pci import Function
from accel_lifecycle.model import bitstream
from accel_lifecycle.model import traits as trait_names
from accel_lifecycle.model.offer import Handle

_VENDOR = '10ee'


class XilinxFpga(ProgrammableFpga):
    tool = 'xbmgmt'

    def accepts(self, card: Card) -> bool:
        function = card.function
        return function.vendor_id == _VENDOR and (
            function.product_id.startswith(('50', 'd0'))
            or function.has('mgmt_pf')
            or function.has('user_pf')
        )

    def functions_of(self, function: Function) -> list[Function]:
        both = [f for f in (function, *function.slot_mates) if f.vendor_id == _VENDOR]
        unmarked = any(f.driver == 'xclmgmt' and not f.has('mgmt_pf') for f in both)
        if len(both) < 2 or unmarked or function.product_id.startswith('d0'):
            raise errors.DeviceError(
                f'{function.address} has no working shell: it runs its recovery image, '
                'or lacks a function. Flash it with "xbmgmt program --base".'
            )
        # Older shells have the user function first. On vfio-pci neither has a marker.
        return sorted(
            both, key=lambda f: (not f.has('mgmt_pf'), f.product_id, f.address)
        )

    def guest_functions(self, card: Card) -> list[Function]:
        return sorted(self.functions_of(card.function), key=lambda f: f.address)

    def handles(self, card: Card) -> list[Handle]:
        # For a profile that requires CUSTOM_FPGA_XILINX, Cyborg makes two ARQs.
        return [Handle.of_function(f.address) for f in self.guest_functions(card)]

    def key_trait(self, card: Card) -> str:
        product_id = self.guest_functions(card)[0].product_id
        return trait_names.custom('FPGA_PRODUCT_ID', product_id)

    def traits(self, card: Card) -> set[str]:
        return {'CUSTOM_FPGA_XILINX', self.key_trait(card)}

    def check_image(self, manager: Function, header: bitstream.Header) -> None:
        if not manager.has('mgmt_pf'):
            raise errors.DeviceError(
                f'{manager.address} cannot be programmed on the driver '
                f'{manager.driver or "none"}. Bind it to xclmgmt.'
            )
        # A newer shell names the interfaces that it offers, an older one only itself.
        interfaces = (
            sysfs.read_optional(f'{manager.path}/interface_uuids') or ''
        ).split()
        if interfaces and int(header.interface_id, 16):
            wanted = header.interface_id
            shown = [each.replace('-', '').lower() for each in interfaces]
        else:
            wanted = header.platform
            names = glob.glob('rom*/VBNV', root_dir=manager.path)
            shown = [sysfs.read(f'{manager.path}/{name}') for name in names]
        if shown and wanted not in shown:
            raise errors.DeviceError(
                f'The image is for the shell {wanted!r}, but {manager.address} has '
                f'{", ".join(shown)}. Use an image that was built for that.'
            )

    def read_back(self, functions: list[Function]) -> str | None:
        for function in functions:
            with contextlib.suppress(ValueError):
                text = sysfs.read_optional(f'{function.path}/xclbinuuid') or ''
                # With several slots, each line has the slot's number and then an id.
                return bitstream.parse_id(text.rpartition(' ')[2])
        return None
