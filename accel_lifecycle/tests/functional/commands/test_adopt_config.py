"""The config that ``adopt`` prints on a host, judged by Nova's own whitelist."""

import json
import re
from unittest import mock

from accel_lifecycle.conf.files import ServiceOptions
from accel_lifecycle.host import pci
from accel_lifecycle.model import aliases
from accel_lifecycle.sim import _concurrency, hardware  # noqa: F401
from accel_lifecycle.tests import console
from accel_lifecycle.tests.unit import base
from accel_lifecycle.tests.unit.base import CARD, OTHER

# isort: split
from nova.pci import whitelist

NIC, DRIVE, THIRD = '0000:05:00.0', '0000:06:00.0', '0000:c1:00.0'
A100 = {'vendor_id': '10de', 'product_id': '20b5'}


def section(name, **options):
    lines = [
        f'{key} = {each if isinstance(each, str) else json.dumps(each)}'
        for key, values in options.items()
        for each in (values if isinstance(values, tuple) else [values])
    ]
    return '\n'.join([f'[{name}]', *lines, ''])


class TestCase(base.BenchTestCase):
    def setUp(self):
        super().setUp()
        self.enterContext(
            mock.patch('accel_lifecycle.cli.config.connect', return_value=None)
        )

    def run_command(self, *words):
        result = console.run(*words, '--config-file', str(self.bench.config_file))
        self.status, self.err = result.status, result.err
        return result.out

    def adopt(self, old, *specs):
        """Replace the old lines with the printed ones. Return the offers by address."""
        self.bench.configure(*specs, extra=old)
        self.novas = self.sold_by_nova()
        self.printed = self.run_command('adopt')
        self.assertEqual(0, self.status, self.err)
        self.bench.configure(*specs, extra=self.printed)
        found = self.bench.capacity()
        self.assertEqual({}, {a: c.reason for a, c in found.items() if c.reason})
        return {address: each.offer for address, each in found.items()}

    def sold_by_nova(self):
        """The tags of each function that Nova's own code selects."""
        options = ServiceOptions([str(self.bench.config_file)])
        lines = options.lines('pci', 'device_spec')
        lines += options.lines('pci', 'passthrough_whitelist')
        lines += options.lines('DEFAULT', 'pci_passthrough_whitelist')
        functions = pci.Bus(str(self.machine.sysfs_root)).all()
        with mock.patch(
            'nova.pci.utils.is_physical_function',
            lambda *fields: any(
                f.vfs for f in functions if f.address.hex_fields == fields
            ),
        ):
            novas = whitelist.Whitelist(lines)
        found = {
            f.name: novas.device_assignable(
                {
                    'address': f.name,
                    'vendor_id': f.vendor_id,
                    'product_id': f.product_id,
                    'parent_addr': f.physfn and f.physfn.name,
                }
            )
            for f in functions
            if not f.is_bridge
        }
        return {name: spec.tags for name, spec in found.items() if spec}

    def assertStays(self, old, *words):
        self.bench.configure(extra=old)
        self.assertEqual(('', 1), (self.run_command('adopt'), self.status))
        self.assertSays(self.err, *words)


class PassthroughTest(TestCase):
    def setUp(self):
        super().setUp()
        self.machine.plug(
            *(hardware.gpu(a, '20b5', driver='vfio-pci') for a in (CARD, OTHER)),
            hardware.function(NIC, '15b3', '101d', '0200'),
            hardware.function(DRIVE, '144d', 'a808', '0108'),
        )

    def test_each_form_gives_us_its_gpus_and_leaves_nova_the_rest(self):
        nic = {'address': NIC, 'physical_network': 'physnet1', 'trusted': 'true'}
        for option, value in (
            ('device_spec', (nic, A100)),
            ('device_spec', [nic, {'vendor_id': ' 10DE', 'product_id': '0x20B5'}]),
            ('device_spec', (nic, {'address': '*:*:*.*', 'mine': '$$5'})),
            ('device_spec', ({'address': '04:00.0'}, {'address': '*'}, nic)),
            ('device_spec', {}),
            ('device_spec', {'address': '00.'}),
            ('device_spec', {'address': ':4:0.0', 'managed': 'no'}),
            ('device_spec', {'address': {'bus': '0[4-5]$', 'function': '[0-2]'}}),
            ('device_spec', ({'vendor_id': '1234'}, {'address': OTHER.upper()})),
            ('passthrough_whitelist', {'vendor_id': '10de', 'product_id': '*'}),
            ('pci_passthrough_whitelist', [A100, nic]),
        ):
            with self.subTest(value):
                group = 'DEFAULT' if option.startswith('pci_') else 'pci'
                (offer,) = self.adopt(section(group, **{option: value})).values()

                gpus = {CARD, OTHER} & self.novas.keys()
                self.assertEqual(gpus, offer.addresses)
                rest = {a: tags for a, tags in self.novas.items() if a not in gpus}
                self.assertEqual(rest, self.sold_by_nova())
                self.assertIn(
                    f'{self.bench.config_file}: [{group}] {option}\n', self.printed
                )

    def test_an_entry_for_other_hosts_and_one_by_interface_are_kept_as_they_are(self):
        kept = {'vendor_id': '8086'}, {'devname': 'ens1', 'physical_network': 'a'}
        self.bench.configure(extra=section('pci', device_spec=(*kept, A100)))

        printed = self.run_command('adopt').partition('\n[pci]\n')[2]

        self.assertEqual(section('pci', device_spec=kept), f'[pci]\n{printed}')

    def test_cards_carry_the_aliases_that_selected_them(self):
        self.machine.plug(hardware.gpu(THIRD, '26b5', audio=True))
        names = (
            {'name': ' a100 ', 'device_type': 'type-PF', **A100},
            {'name': 'gpu', 'numa_policy': 'required', **A100},
            {'name': 'gpu', 'vendor_id': '10DE', 'product_id': '26B5'},
            {'name': 'mobile', 'live_migratable': 'yes', **A100},
            {'name': 'vf', 'device_type': 'type-VF', **A100},
            {'name': 'audio', 'vendor_id': '10de', 'product_id': '10f8'},
        )

        found = self.adopt(
            section('pci', device_spec={'vendor_id': '10de'}, alias=names)
        )

        self.assertEqual({}, self.sold_by_nova())
        self.assertEqual(
            {
                CARD: {'CUSTOM_ALIAS_A100', 'CUSTOM_ALIAS_GPU'},
                THIRD: {'CUSTOM_ALIAS_GPU', 'CUSTOM_COMPANION_AUDIO'},
            },
            {
                a: {t for t in offer.traits if re.match('CUSTOM_(ALIAS|COMPANION)', t)}
                for a, offer in found.items()
            },
        )

    def test_a_host_that_lacks_the_apis_aliases_is_told(self):
        for names, is_told in ((), True), (A100 | {'name': 'a100'}, False):
            self.adopt(section('pci', device_spec=A100, alias=names))
            self.assertEqual(is_told, "nova-api's" in self.printed)

    def test_no_two_aliases_have_one_trait(self):
        names = 'a-1', 'a_1', 'A-1', 'a 1', 'ä', 'ö', 'x' * 255, 'x' * 256
        found = set(map(aliases.trait, names))

        self.assertEqual(len(names), len(found))
        for each in found:
            self.assertRegex(each, r'^CUSTOM_[A-Z0-9_]{1,248}$')

    def test_with_pci_in_placement_each_class_gets_one_of_its_own(self):
        old = section(
            'pci',
            report_in_placement='true',
            device_spec=(
                {'address': CARD, 'resource_class': 'big-gpu', 'traits': 'gold,fast'},
                A100,
            ),
            alias=(
                {'name': 'big', 'resource_class': 'CUSTOM_BIG_GPU', 'traits': 'gold'},
                {'name': 'dull', 'resource_class': 'big-gpu', 'traits': '!gold'},
                {'name': 'rest', **A100},
            ),
        )

        found = self.adopt(old)

        self.assertEqual(
            {
                CARD: ('CUSTOM_DIRECT_BIG_GPU', ['CUSTOM_ALIAS_BIG']),
                OTHER: ('CUSTOM_DIRECT_PCI_10DE_20B5', ['CUSTOM_ALIAS_REST']),
            },
            {
                a: (o.resource_class, [t for t in o.traits if '_ALIAS_' in t])
                for a, o in found.items()
            },
        )
        self.assertLess({'CUSTOM_GOLD', 'CUSTOM_FAST'}, found[CARD].traits)

    def test_vfs_and_fpgas(self):
        fpga = '0000:d8:00.0'
        self.machine.plug(hardware.amd_mxgpu(THIRD, vfs=3), hardware.alveo(fpga))

        found = self.adopt(
            section('pci', device_spec=({'address': THIRD}, {'address': 'd8:00.1'}))
        )

        self.assertEqual({THIRD: 3, fpga: 1}, {a: o.total for a, o in found.items()})
        self.assertEqual({}, self.sold_by_nova())

    def test_a_card_that_has_a_line_of_ours_gets_no_second(self):
        ours = {'address': CARD, 'owner': 'nova', 'partitioning': 'cards'}
        ours['bundle'] = 'nvidia_a100_80gb_pcie'

        found = self.adopt(section('pci', device_spec=A100), ours)

        self.assertEqual({CARD: 1, OTHER: 1}, {a: o.total for a, o in found.items()})

    def test_a_card_that_would_lose_something_stays(self):
        for tag, words in (
            ({'one_time_use': 'yes'}, 'with a reset'),
            ({'live_migratable': True}, 'moves its guests live'),
            ({'physical_network': None}, 'Neutron'),
        ):
            self.assertStays(section('pci', device_spec=A100 | tag), CARD, words)
        self.machine.plug(hardware.l40s(THIRD, vfs=2))
        self.assertStays(section('pci', device_spec={'address': THIRD}), 'by hand')

    def test_what_nova_would_refuse_is_named(self):
        for options in (
            {'device_spec': '{"vendor_id": "10de"'},
            {'device_spec': {'vendor_id': 'nvidia'}},
            {'device_spec': A100, 'alias': A100},
        ):
            self.assertStays(section('pci', **options), 'Nova would refuse [pci]')
        self.assertStays(section('pci', device_spec={'address': NIC}), 'no accelerator')

    def test_discover_points_here(self):
        self.bench.configure(extra=section('pci', device_spec=A100))

        self.assertIn(
            'To take 2 cards over from Nova, run: accel-lifecycle adopt',
            self.run_command('discover'),
        )
        self.run_command('discover', '--config')
        self.assertIn('accel-lifecycle adopt', self.err)


class VgpuTest(TestCase):
    def specs(self):
        return [
            json.loads(s) for s in re.findall('(?m)^device_spec = (.*)', self.printed)
        ]

    def test_each_card_becomes_a_pool_that_gives_its_old_type(self):
        self.machine.plug(*map(hardware.t4, (CARD, OTHER, THIRD)))
        old = section(
            'devices', enabled_vgpu_types='nvidia-232, nvidia-319, nvidia-233'
        )
        # Nova ignores this, since the type names no parent.
        old += section('mdev_nvidia-232', mdev_class='CUSTOM_UNUSED')
        old += section('vgpu_nvidia-319', device_addresses=OTHER)

        found = self.adopt(old)

        self.assertEqual({CARD, OTHER, THIRD}, found.keys())
        self.assertEqual(
            {CARD: 'GRID T4-4Q', OTHER: 'GRID T4-4C', THIRD: 'GRID T4-4Q'},
            {each['address']: each['default_type'] for each in self.specs()},
        )
        for each in self.specs():
            series = {name[-1] for name in each['vgpu_types']}
            self.assertEqual({each['default_type'][-1]}, series)
        self.assertSays(
            self.printed, '[devices] enabled_vgpu_types', '[vgpu_nvidia-319]'
        )

    def test_a_limit_lower_than_the_cards_room_is_kept(self):
        self.machine.plug(*(hardware.a10(a, vfs=8) for a in (CARD, OTHER)))
        old = section('devices', enabled_mdev_types='nvidia-593')

        for most, expected in (4, 2), (200, None):
            self.adopt(old + section('mdev_nvidia-593', max_instances=most))
            self.assertEqual([expected], [s.get('max_instances') for s in self.specs()])

    def test_the_cards_share_novas_limit_and_keep_what_they_have(self):
        self.machine.plug(*map(hardware.t4, (CARD, OTHER, THIRD)))
        for number in range(3):
            self.machine.create_mdev(CARD, 'nvidia-232', base.uuid(number))
        old = section('devices', enabled_mdev_types='nvidia-232')

        for most, expected in (
            (8, {CARD: 3, OTHER: 3, THIRD: 2}),
            (11, {CARD: None, OTHER: None, THIRD: 3}),
            (4, {CARD: 3, OTHER: 1}),
            (2, {CARD: 3}),
        ):
            limit = section('mdev_nvidia-232', max_instances=most)
            self.bench.configure(extra=old + limit)
            self.printed = self.run_command('adopt')

            found = {
                each['address']: each.get('max_instances') for each in self.specs()
            }
            self.assertEqual(expected, found)
            self.assertNotIn('\n[devices]', self.printed)
            self.assertEqual(THIRD not in found, f'{THIRD} gets no' in self.printed)

    def test_a_default_type_that_no_card_offers_is_kept_unless_it_takes_ours(self):
        self.machine.plug(hardware.t4(CARD))
        named = section('mdev_nvidia-232', device_addresses=CARD)
        for default, kept in ('nvidia-593', True), ('nvidia-233', False):
            old = section('devices', enabled_mdev_types=f'nvidia-232,{default}')

            self.assertEqual({CARD}, self.adopt(old + named).keys())

            types = self.bench.settings.nova.mdev_types
            self.assertEqual({default: ()} if kept else {}, types)
            self.assertRegex(self.printed, f'# .*{default}')

    def test_a_card_that_offers_nothing_now_is_named(self):
        self.machine.plug(hardware.a10(CARD, vfs=2), hardware.a10(OTHER, vfs=0))

        self.adopt(section('devices', enabled_mdev_types='nvidia-593'))

        self.assertIn(f'{OTHER} gets no line', self.printed)

    def test_what_cannot_be_a_pool_stays_in_devices(self):
        self.machine.plug(hardware.t4(CARD), hardware.a10(OTHER, vfs=2))
        first, second = (
            vf.name
            for vf in pci.Bus(str(self.machine.sysfs_root)).named([OTHER])[0].vfs
        )
        types = {
            'nvidia-232': (),
            'nvidia-593': (first,),
            'nvidia-594': (second,),
            'mtty-1': ('mtty_mtty',),
        }
        old = section('devices', enabled_mdev_types=','.join(types))
        for name, parents in types.items():
            old += section(f'mdev_{name}', device_addresses=','.join(parents))
        self.bench.configure(extra=old)

        self.assertEqual({CARD}, self.adopt(old).keys())

        del types['nvidia-232']
        self.assertEqual(types, self.bench.settings.nova.mdev_types)
        self.assertSays(self.printed, 'several types', 'mtty_mtty stays')
