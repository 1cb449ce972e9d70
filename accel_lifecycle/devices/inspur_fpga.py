"""Inspur's FPGA cards, which go to the guest whole. The host never programs them."""

from accel_lifecycle.devices.base import Card
from accel_lifecycle.devices.pci import Passthrough
from accel_lifecycle.model import traits as trait_names
from accel_lifecycle.model.offer import Family


class InspurFpga(Passthrough):
    family = Family.FPGA
    resource_class = 'FPGA'
    rank = 5

    def accepts(self, card: Card) -> bool:
        # The same vendor makes NVMe drives.
        function = card.function
        return function.vendor_id == '1bd4' and (
            function.class_code == '1200' or function.product_id in ('a115', '0911')
        )

    def traits(self, card: Card) -> set[str]:
        return {'CUSTOM_FPGA_INSPUR', self.key_trait(card)}

    def key_trait(self, card: Card) -> str:
        return trait_names.custom('FPGA_PRODUCT_ID', card.function.product_id)
