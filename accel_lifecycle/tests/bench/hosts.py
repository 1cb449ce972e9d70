"""The usual host: 8 GPUs of 32 VFs, and 300 other functions."""

from accel_lifecycle.sim import bench, hardware

GPUS = 8
OTHER_FUNCTIONS = 300
#: The A10's smallest type, which gives our side the most handles: 24 to a card.
TYPE = 'nvidia-590'
TRAIT = 'CUSTOM_NVIDIA_2236_A10_1Q'
SPEC = {'vendor_id': '10de', 'vgpu_types': [TYPE]}


def gpu_address(number):
    return f'0001:{2 * number:02x}:00.0'


def cards(times=1):
    for number in range(GPUS * times):
        yield hardware.a10(gpu_address(number))
    for number in range(OTHER_FUNCTIONS * times):
        address = f'0000:{number // 32:02x}:{number % 32:02x}.0'
        yield hardware.function(address, '8086', '09a2', '0880')


def usual(folder, times=1):
    host = bench.Bench(folder)
    host.machine.plug(*cards(times))
    host.configure(SPEC)
    return host


def vfs(machine):
    return [address for address, each in machine.functions().items() if each.physfn]


def stock_options(type_id, parents):
    """What Cyborg's own NVIDIA driver needs in cyborg.conf to offer vGPUs."""
    return {
        'gpu_devices': {'enabled_vgpu_types': type_id},
        f'vgpu_{type_id}': {'device_addresses': ','.join(parents)},
    }
