"""``report`` keeps what is private on the host, and replays to the same cards."""

import itertools
import json
import os
import platform
from unittest import mock

from accel_lifecycle import errors
from accel_lifecycle.conf import device_spec, files, options
from accel_lifecycle.host import nvml
from accel_lifecycle.model import host_report
from accel_lifecycle.sim import hardware
from accel_lifecycle.tests import console, partitioned
from accel_lifecycle.tests.unit.base import CARD, OTHER, uuid
from accel_lifecycle.tests.unit.selftest import base

SECRET = 'zebracorp'
NIC = '8086', '1521', '0200'


class TestCase(base.TestCase):
    def report(self):
        done = self.command('report')
        self.assertEqual(0, done.status, done.err)
        return done.rows

    def save(self, report, encoding='utf-8'):
        text = report if isinstance(report, str) else json.dumps(report)
        (path := self.new_folder() / 'report.json').write_text(text, encoding)
        return path

    def replay(self, report):
        self.use_bench()
        self.machine.plug(*hardware.from_report(self.save(report)))


class ReplayTest(TestCase):
    def discover(self):
        done = self.command('discover', '--config')
        config = done.out.replace(str(self.machine.folder), '')
        return self.command('discover', '-f', 'json').rows, config

    def assertReplays(self, *cards):
        self.use_bench()
        self.machine.plug(*cards)
        found, report = self.discover(), self.report()
        self.replay(report)
        self.assertTrue(found[0])
        self.assertEqual(found, self.discover())
        self.assertEqual(report['hardware'], self.report()['hardware'])

    def test_cards_with_vgpus(self):
        self.assertReplays(
            hardware.t4(CARD),
            hardware.a10('0000:21:00.0', vfs=3),
            hardware.a100('0000:31:00.0', vfs=2, mig={'nvidia-476': 1}),
            hardware.l40s('0000:41:00.0', vfs=2, numa_node=1),
            hardware.h200('0000:51:00.0', vfs=0),
            hardware.rtx_pro_6000('0000:61:00.0', vfs=2, mig={}),
            hardware.mtty('0000:71:00.0'),
        )

    def test_whole_cards(self):
        self.assertReplays(
            hardware.bridge('0000:03:00.0'),
            hardware.gpu(CARD, audio=True, behind='0000:03:00.0'),
            hardware.gpu('0000:06:00.0', '1234', iommu_group=7, subsystem='10de:0001'),
            hardware.function('0000:07:00.0', *NIC, driver='igb', iommu_group=7),
            hardware.gpu('0000:08:00.0', iommu_group=None),
            hardware.amd_mxgpu('0000:09:00.0', vfs=2),
            hardware.alveo('0000:0a:00.0'),
            hardware.intel_fpga('0000:0b:00.0', vf=True),
            *hardware.nvlinked('0000:0c:00.0', '0000:0d:00.0'),
            *hardware.xgmi_hive('0000:0e:00.0', '0000:0f:00.0'),
        )  # fmt: skip

    def test_cards_that_are_the_hosts_or_are_at_fault(self):
        cards = [hardware.gpu(f'0000:0{n}:00.0') for n in range(1, 5)]
        for card, entries in zip(
            cards,
            (
                {'boot_vga': '1'},
                {'drm': {'card1': {'card1-HDMI-A-1': {'status': 'connected'}}}},
                {'nvme': {'nvme3': {}}},
                {'config': b'\xff' * 4},
            ),
            strict=True,
        ):
            card.functions[0].files = entries
        no_acs = hardware.Sriov(4, '73ae', enabled=2, stride=2, vf_groups=(9, 9))
        split = hardware.FunctionSpec(OTHER, '1002', '73a1', '0380', sriov=no_acs)

        self.assertReplays(*cards, hardware.Card(split))

        self.assertSays(self.discover(), 'own display', 'a disk', 'shares its IOMMU')

    def test_a_parent_that_has_no_driver(self):
        self.machine.plug(hardware.mtty(CARD))
        self.corrupt(CARD, 'driver', None)
        found = self.discover()
        self.replay(self.report())
        self.assertEqual(found, self.discover())

    def test_the_nics_that_could_go_with_the_gpus(self):
        nics = [hardware.function(f'0000:0{n}:00.0', *NIC) for n in (5, 6, 7)]
        nics[0].functions[0].files = {'infiniband': {'mlx5_0': {}}}
        bonded = {'net': {'eth0': {'operstate': 'down', 'upper_bond0': ''}}}
        nics[1].functions[0].files = nics[0].functions[0].files | bonded

        self.assertReplays(hardware.gpu(CARD), *nics)

        self.assertEqual(1, self.discover()[1].count('CUSTOM_NIC'))

    def test_boards(self):
        self.assertReplays(*partitioned.NVSWITCH.cards())
        self.assertReplays(*hardware.hgx_b200())

    def test_a_host_without_nvml(self):
        with mock.patch.object(nvml.Nvml, 'ask', side_effect=errors.DeviceError):
            self.assertReplays(hardware.t4(CARD), hardware.l40s(OTHER, vfs=2))

    def test_the_rebuilt_cards_pass_selftest_with_the_reported_config(self):
        for model in partitioned.MIXED, partitioned.MIG:
            self.use_bench()
            self.plug_model(model, 2)
            self.replay(report := self.report())
            self.bench.configure(*report['config']['device_spec'])
            self.assertIn('placement', self.outcomes(self.selftest(), 'passed'))

    def test_a_pools_default_type_is_given_by_its_id(self):
        self.plug([hardware.t4(CARD)], base.T4 | {'default_type': 'grid t4-8q'})
        self.assertEqual(3, sum(row['check'] == 'start' for row in self.selftest()))
        (spec,) = self.report()['config']['device_spec']
        self.assertEqual('nvidia-233', spec['default_type'])

    def test_a_report_that_windows_has_saved(self):
        self.machine.plug(hardware.t4(CARD))
        text = self.command('report').out.replace('\n', '\r\n')
        for encoding in 'utf-8-sig', 'utf-16':
            (card,) = hardware.from_report(self.save(text, encoding))
            self.assertEqual(CARD, card.address)

    def test_a_damaged_or_oversized_report_is_refused(self):
        self.machine.plug(hardware.a10(CARD, vfs=2))
        text = self.command('report').out
        report = json.loads(text)
        (function,) = report['hardware']['functions']
        vfs = function['vfs'] | {'total': 1024, 'count': 1024}
        places = [f'0000:{bus:02x}:00.0' for bus in range(70)]
        chain = [
            function | {'vfs': None, 'address': address, 'behind': behind}
            for behind, address in itertools.pairwise(places)
        ]

        def with_functions(*functions):
            return report | {'hardware': {'functions': functions}}

        for damaged, words in (
            (text[:-100], 'line'),
            ('[' * 100_000, 'recursion'),
            ('[]', 'no version'),
            (text + ' ' * host_report.MAX_BYTES, 'larger than'),
            (report | {'version': 2}, 'only format 1'),
            (text.replace('nvidia-590', '../../escape'), 'not a name'),
            (text.replace('"count": 2', '"count": "2"'), 'not a int'),
            (with_functions(function, function), 'one address'),
            (with_functions(*[function | {'vfs': vfs}] * 10), 'more than 50000'),
            (with_functions(*chain), 'more than 64 bridges'),
        ):
            path = self.save(damaged)
            self.assertFails(ValueError, [words, 'again'], hardware.from_report, path)
        os.mkfifo(pipe := self.new_folder() / 'pipe')
        self.assertFails(ValueError, ['regular file'], hardware.from_report, pipe)


class ContentTest(TestCase):
    def test_nothing_private_leaves_the_host(self):
        self.machine.plug(
            hardware.t4(CARD),
            hardware.gpu(OTHER, '26b9'),
            hardware.gaudi2('0000:83:00.0', ports='up'),
            *hardware.xgmi_hive('0000:84:00.0', '0000:85:00.0'),
        )
        named = dict.fromkeys(('bundle', 'resource_class', 'traits'), SECRET)
        reset = {'program': [f'/{SECRET}', '--password', SECRET]}
        self.bench.configure(
            base.T4 | {'address': CARD, 'vgpu_types': ['*-16Q', SECRET]},
            {'address': OTHER, 'reset': reset, **named},
            extra=f'password = {SECRET}\nfabric_manager_address = {SECRET}.example\n'
            f'root_helper = {SECRET}\n[DEFAULT]\nhost = {SECRET}',
        )
        self.machine.set_hostname(f'{SECRET}.example')
        self.hypervisor.before_change = mock.Mock(
            side_effect=errors.HypervisorError(
                f'{SECRET} on {CARD}: Input/output error'
            )
        )
        self.selftest(CARD, status=1)
        self.machine.create_mdev(CARD, 'nvidia-234', uuid(1))
        types = 'mdev_supported_types'
        self.corrupt(CARD, f'{types}/nvidia-230/name', f'GRID {SECRET}')
        self.corrupt(CARD, f'{types}/nvidia-231/description', f'serial={SECRET}')
        self.corrupt(OTHER, 'subsystem_vendor', SECRET)
        for card in '0000:84:00.0', '0000:85:00.0':
            self.corrupt(card, 'xgmi_hive_info/xgmi_hive_id', '1357924680')
        self.machine.corrupt('module/nvidia/version', f'580.95.02-{SECRET}')

        with mock.patch.object(platform, 'release', lambda: f'6.1.0-18-{SECRET}'):
            report = self.report()

        text = json.dumps(report).lower()
        for private in (
            SECRET,
            uuid(1),
            '1357924680',
            'enp131',
            str(self.machine.folder),
        ):
            self.assertNotIn(private, text)
        self.assertIn(SECRET, self.command('doctor').out)
        self.assertEqual('6.1.0-18', report['versions']['kernel'])
        self.assertEqual('580.95.02', report['versions']['drivers']['nvidia'])
        self.assertEqual([OTHER], report['hardware']['unreadable'])
        self.assertEqual(
            2, len(device_spec.parse([json.dumps(report['config']['device_spec'])]))
        )
        self.assertIn('fail', [each['status'] for each in report['doctor']])
        self.assertIn(
            {
                'card': CARD,
                'type_id': 'nvidia-234',
                'functions': 0,
                'check': 'create',
                'outcome': 'failed',
                'cards': [CARD],
                'clues': ['Input/output error'],
            },
            report['selftest']['results'],
        )

    def test_it_needs_no_libvirt_no_config_and_no_root_and_changes_nothing(self):
        self.machine.plug(*partitioned.MIG.cards())
        self.machine.nvml.is_root = False
        (option,) = (each for each in options.OPTS if each.name == 'sysfs_root')
        (broken := self.new_folder() / 'nova.conf').write_text(f'password {SECRET}')
        before = sorted(self.machine.folder.rglob('*'))
        with (
            mock.patch.object(option, 'default', str(self.machine.sysfs_root)),
            mock.patch.object(files, 'NOVA', ('/nonexistent/nova.conf',)),
            mock.patch('accel_lifecycle.cli.config.DEFAULT_FILES', ()),
            mock.patch.object(nvml.Nvml, 'needs_privsep', True),
            mock.patch('accel_lifecycle.host.privileged.context.start', self.fail),
        ):
            bare, misconfigured = (
                console.run('report'),
                console.run('report', files=[broken]),
            )

        for done in bare, misconfigured:
            report = done.rows
            self.assertEqual(
                [0, None, None],
                [done.status, report['config'], report['versions']['libvirt']],
            )
            self.assertTrue(report['hardware']['functions'][0]['nvml']['mig_mode'])
            self.assertNotIn(SECRET, done.out + done.err)
        self.assertSays(misconfigured.err, 'leaves out the config')
        self.assertEqual(
            ([], before), (self.machine.writes, sorted(self.machine.folder.rglob('*')))
        )
