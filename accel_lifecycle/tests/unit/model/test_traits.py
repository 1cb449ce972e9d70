from accel_lifecycle.model import traits
from accel_lifecycle.tests.unit import base

NAMES = (
    'NVIDIA RTX A6000-12Q',
    'NVIDIA RTX A6000-24Q',
    'NVIDIA RTX-A6000-12Q',
    'NVIDIA RTX A6000 12Q',
    'NVIDIA RTX_A6000-12Q',
    'NVIDIA  RTX A6000-12Q',
    'nvidia rtx a6000-12q',
    'GRID A100-1-5C',
    'GRID A100-15C',
    'GRID A100 1-5C',
    'i915-GVTg_V5_4',
    '\N{SNOWMAN}',
    '\N{COMET}',
    'not UTF-8 \udcff',
    '\N{LATIN SMALL LETTER SHARP S}' * 200,
    'A' * 300 + '-1Q',
    'A' * 300 + '-2Q',
)


class TraitsTest(base.TestCase):
    def test_every_name_gives_valid_traits(self):
        for name in NAMES:
            for trait in traits.vgpu('10de', '2230', name):
                self.assertRegex(trait, r'\ACUSTOM_[A-Z0-9_]{1,248}\Z')

    def test_different_names_share_no_type_trait(self):
        card = traits.gpu('10de', '2230')
        found = [t for name in NAMES for t in traits.vgpu('10de', '2230', name) - card]
        self.assertGreaterEqual(len(found), len(NAMES))
        self.assertEqual(len(found), len(set(found)))

    def test_the_traits_of_cyborgs_nvidia_driver_are_kept_where_they_are_right(self):
        self.assertIn(
            'CUSTOM_NVIDIA_1EB8_T4_4C', traits.vgpu('10de', '1eb8', 'GRID T4-4C')
        )
        self.assertNotIn(
            'CUSTOM_NVIDIA_2230_RTX', traits.vgpu('10de', '2230', NAMES[0])
        )

    def test_an_unknown_vendor_goes_by_its_id(self):
        self.assertEqual(
            {'CUSTOM_GPU_1ED5', 'CUSTOM_1ED5_0A'}, traits.gpu('1ed5', '0a')
        )
