"""The public contract, for every kind that is installed."""

from accel_lifecycle.conf import plugins
from accel_lifecycle.sim import contract, hardware
from accel_lifecycle.tests.unit import base

CASES = {}


def case(name, kind, model, total=1, **spec):
    def set_up(self):
        base.quicken(self)
        contract.KindContract.setUp(self)

    members = {'kind': kind, 'total': total, 'spec': spec, 'card': staticmethod(model)}
    CASES[name] = globals()[name] = type(
        name,
        (contract.KindContract,),
        {**members, 'setUp': set_up, '__module__': __name__},
    )


case('T4', 'mdev', hardware.t4, 4, vgpu_types=['nvidia-319'])
case('GvtG', 'mdev', hardware.gvt_g, 3, vgpu_types=['i915-GVTg_V5_4'])
case('A16', 'mdev', lambda a: hardware.a16(a, vfs=3), 2, vgpu_types=['NVIDIA A16-8Q'])
case(
    'L40S',
    'vendor_vfio',
    lambda a: hardware.l40s(a, vfs=3),
    2,
    vgpu_types=['NVIDIA L40S-24Q'],
    max_instances=2,
)
case('MxGpu', 'sriov', lambda a: hardware.amd_mxgpu(a, vfs=2), 2)
case('GpuWithAudio', 'pci', lambda a: hardware.gpu(a, audio=True))
case('Inspur', 'inspur_fpga', hardware.inspur_fpga)
case('Arria10', 'intel_fpga', hardware.intel_fpga)
case(
    'Arria10Vf', 'intel_fpga', lambda a: hardware.intel_fpga(a, layout='opae', vf=True)
)
case('Alveo', 'xilinx_fpga', hardware.alveo)


class CoverageTest(base.TestCase):
    def test_every_installed_kind_has_a_case(self):
        self.assertEqual(
            set(plugins.names(plugins.DEVICES)), {c.kind for c in CASES.values()}
        )
