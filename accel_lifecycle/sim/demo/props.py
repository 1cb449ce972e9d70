"""The hosts, profiles and flavors that the scenes and the playground share."""

from collections.abc import Mapping

from accel_lifecycle.model import traits
from accel_lifecycle.sim import cloud as sim
from accel_lifecycle.sim import hardware

T4 = '0000:04:00.0'
FPGA = '0000:60:00.0'
VGPU_TYPE = 'nvidia-319'

_FPGA_TRAITS = ('CUSTOM_FPGA_INSPUR', 'CUSTOM_FPGA_PRODUCT_ID_A115')
#: Each device profile's one group.
_PROFILES: Mapping[str, Mapping[str, str]] = {
    'FPGA': {
        'resources:FPGA': '1',
        **{f'trait:{trait}': 'required' for trait in _FPGA_TRAITS},
    },
    'vGPU': {
        'resources:VGPU': '1',
        f'trait:{traits.vgpu_type("GRID T4-4C")}': 'required',
    },
}


def add_cyborg_hosts(cloud: sim.Cloud) -> None:
    for _ in range(2):
        cloud.add_host(
            hardware.t4(T4),
            hardware.inspur_fpga(FPGA),
            device_spec=[
                {'address': T4, 'vgpu_types': [VGPU_TYPE]},
                {'vendor_id': '1bd4', 'product_id': 'a115'},
            ],
        )
    for name, group in _PROFILES.items():
        cloud.cyborg.create_profile(name, group)


def movable_flavor(cloud: sim.Cloud, profile: str, name: str | None = None) -> str:
    group = {key.replace(':', '1:'): value for key, value in _PROFILES[profile].items()}
    return cloud.create_flavor(
        {
            'accel_lifecycle:device_profile': profile,
            f'trait:{traits.HOST}': 'required',
            **group,
        },
        name,
    )
