import json

from accel_lifecycle import errors
from accel_lifecycle.conf import device_spec
from accel_lifecycle.tests.unit import base


def parse(**fields):
    return device_spec.parse([json.dumps({'vendor_id': '10de', **fields})])[0]


class DeviceSpecTest(base.TestCase):
    def assertRefused(self, value, *words):
        text = value if isinstance(value, str) else json.dumps(value)
        self.assertFails(
            errors.ConfigError,
            ['device_spec', text[:100], *words],
            device_spec.parse,
            [text],
        )

    def test_values_are_accepted_as_people_type_them(self):
        clean = parse(
            address='0000:2b:00.0',
            product_id='1eb8',
            vgpu_types=['nvidia-319', '1150'],
            max_instances=2,
            traits=['CUSTOM_GOLD', 'HW_GPU_API_VULKAN'],
            resource_class='VGPU',
            iommu_group='whole',
        )
        typed = {
            ' Address ': ' 00000000:2B:00.0 ',
            'VENDOR_ID': '0x10DE',
            'product_id': ' 0X1EB8',
            'vgpu_types': 'nvidia-319, 1150,',
            'max_instances': '2',
            'traits': 'gold, hw_gpu_api_vulkan',
            'resource_class': 'vgpu',
            'iommu_group': 'Whole',
        }
        self.assertEqual((clean,), device_spec.parse([json.dumps(typed, indent=2)]))

    def test_a_list_is_the_same_as_several_lines(self):
        lines = ['{"vendor_id": "10de"}', '{"vendor_id": "1bd4"}']
        self.assertEqual(
            device_spec.parse(['', *lines]), device_spec.parse([f'[{",".join(lines)}]'])
        )

    def test_broken_json_is_refused(self):
        for text in (
            '{"vendor_id": "10de"',
            "{'vendor_id': '10de'}",
            '{\N{LEFT DOUBLE QUOTATION MARK}vendor_id": "10de"}',
            '{"vendor_id": "10de",}',
            '{"vendor_id": "10de"} # the T4s',
            '{"vendor_id": "10de"}, {"vendor_id": "1bd4"}',
        ):
            self.assertRefused(text, 'JSON')

    def test_a_spec_is_an_object_that_selects_something(self):
        for value in ('null', '"10de"', '[["x"]]'):
            self.assertRefused(value, 'object')
        for value in ({}, {'vgpu_types': ['nvidia-319']}):
            self.assertRefused(value, 'selects no card')

    def test_an_unknown_key_gets_a_suggestion(self):
        self.assertRefused({'vendor_id': '10de', 'vgpu_type': 'x'}, "'vgpu_types'")

    def test_a_repeated_key_is_refused(self):
        self.assertRefused('{"address": "04:00.0", "Address": "05:00.0"}', 'twice')

    def test_a_bad_value_is_refused_by_its_key(self):
        for key, values in {
            'address': ['0000:84:00:0', '', None, 84, ['04:00.0'], {'bus': '04'}],
            'product_id': [2330, '233', '10de:2330', '', None, ['2330']],
            'vgpu_types': [[], '', [''], None, True, [1.5], [['a']], {}],
            'max_instances': [0, -1, 1.5, True, 'four', None, 10**6],
            'resource_class': ['VCPU', 'CUSTOM_', '', 'x' * 250],
            'traits': [[''], [None], ['!'], ['gr\xfcn'], ['OWNER_NOVA']],
            'iommu_group': ['all', 130],
            'bundle': ['', True],
        }.items():
            for value in values:
                self.assertRefused({'vendor_id': '10de', key: value}, f': {key} ')

    def test_ways_to_divide_a_card_exclude_each_other(self):
        for fields in (
            {'vgpu_types': 1, 'bundle': 'a'},
            {'vgpu_types': 1, 'iommu_group': 'each'},
            {'bundle': 'a', 'iommu_group': 'each'},
        ):
            self.assertRefused({'vendor_id': '10de', **fields}, 'exclude')

    def test_a_bundle_has_one_class(self):
        lines = [
            json.dumps({'vendor_id': '10de', 'bundle': 'a', 'resource_class': name})
            for name in ('PGPU', 'board')
        ]
        self.assertFails(
            errors.ConfigError, ['PGPU', 'CUSTOM_BOARD'], device_spec.parse, lines
        )

    def test_a_line_can_have_a_thousand_specs_but_not_be_endless(self):
        specs = [
            {'address': f'{n:04x}:84:00.0', 'vgpu_types': [1]} for n in range(1000)
        ]
        self.assertEqual(1000, len(device_spec.parse([json.dumps(specs)])))
        self.assertRefused('{"bundle": "%s"}' % ('x' * device_spec.MAX_LENGTH), 'long')
        self.assertRefused('[' * (device_spec.MAX_BRACKETS + 1), 'long')
        self.assertRefused('[' * device_spec.MAX_BRACKETS, 'nested')
