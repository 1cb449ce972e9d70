import csv
from importlib import metadata
import io
import json
import os
import pathlib
import pwd
import sys
from unittest import mock

import yaml

import accel_lifecycle
from accel_lifecycle.conf import files
from accel_lifecycle.doctor import hardware as hardware_checks
from accel_lifecycle.sim import hardware
from accel_lifecycle.tests import console
from accel_lifecycle.tests.unit import base
from accel_lifecycle.tests.unit.base import CARD, OTHER, VF, uuid

TYPE = 'nvidia-319'
OURS = 'lifecycle_vgpu_driver,lifecycle_fpga_driver,lifecycle_pci_driver'
NOVAS = f'[devices]\nenabled_mdev_types = {TYPE}\n'
NOVAS_CARD = f'{NOVAS}[mdev_{TYPE}]\ndevice_addresses = {CARD}\n'
FILTERS = (
    pathlib.Path(accel_lifecycle.__file__).parents[1]
    / 'etc/rootwrap.d/accel-lifecycle.filters'
)

_entry_points = metadata.EntryPoints(
    each for package in metadata.distributions() for each in package.entry_points
)


class DoctorTestCase(base.BenchTestCase):
    """There is no cloud here, and no credentials for one."""

    def setUp(self):
        super().setUp()
        self.enterContext(
            mock.patch.object(metadata, 'entry_points', self.entry_points)
        )
        self.enterContext(mock.patch('socket.getfqdn', return_value='host1'))
        self.installed = _entry_points

    def entry_points(self, **selection):
        return self.installed.select(**selection)

    def write(self, *specs, nova='', cyborg='', drivers=None):
        """Without ``drivers`` or specs, the host has no Cyborg."""
        folder = self.machine.folder
        self.bench.configure(*specs)
        common = (
            f'{self.bench.config_file.read_text()}\n[DEFAULT]\nstate_path = {folder}\n'
        )
        self.files = [folder / 'nova.conf']
        self.files[0].write_text(
            f'{common}compute_driver = accel_lifecycle.LibvirtDriver\n{nova}'
        )
        if specs or drivers:
            self.files.append(folder / 'cyborg.conf')
            self.files[1].write_text(
                f'{common}[agent]\nenabled_drivers = {drivers or OURS}\n{cyborg}'
            )

    def doctor(self, *arguments):
        result = console.run('doctor', *arguments, files=self.files)
        self.assertNotIn('Traceback', result.err)
        self.assertNotIn('broke down', result.out)
        return result

    def rows(self, check, status):
        rows = self.doctor('-f', 'json').rows
        return [r for r in rows if (r['check'], r['status']) == (check, status)]

    def assertFinds(self, check, status, detail, fix=''):
        (row,) = self.rows(check, status)
        self.assertIn(detail, row['detail'])
        self.assertIn(fix, row['fix'])


class CommandTest(DoctorTestCase):
    def setUp(self):
        super().setUp()
        self.machine.plug(hardware.t4(CARD))
        self.write(nova=NOVAS_CARD)

    def test_a_healthy_host_without_cyborg_passes_and_is_not_changed(self):
        before = sorted(self.machine.folder.rglob('*'))
        result = self.doctor()
        self.assertEqual((0, ''), (result.status, result.err), result.out)
        self.assertEqual(before, sorted(self.machine.folder.rglob('*')))
        self.assertEqual([], self.machine.writes)

    def test_without_files_the_usual_ones_are_read(self):
        self.files, patterns = [], (f'{self.machine.folder}/nova*.conf',)
        with mock.patch.object(files, 'NOVA', patterns):
            self.assertEqual(0, self.doctor().status)
            os.unlink(self.machine.folder / 'nova.conf')
            result = self.doctor()
        self.assertEqual(2, result.status)
        self.assertIn('--config-file', result.words)

    def test_a_file_of_neither_service_still_has_its_hardware_checked(self):
        self.bench.configure(base.T4_SPEC)
        self.files = [self.bench.config_file]
        self.assertEqual(2, self.doctor().status)
        self.assertFinds('drivers', 'ok', f'{CARD} holds 4 VGPU')

    def test_a_failure_outweighs_what_was_not_checked(self):
        self.bench.configure({'address': OTHER})
        self.files = [self.bench.config_file]
        self.assertEqual(1, self.doctor().status)

    def test_every_format_has_the_findings_and_none_obeys_them(self):
        self.write(nova='compute_driver = \x1b[2J')
        rows = self.doctor('-f', 'json').rows
        self.assertEqual(rows, yaml.safe_load(self.doctor('-f', 'yaml').out))
        as_csv = list(csv.DictReader(io.StringIO(self.doctor('-f', 'csv').out)))
        self.assertEqual([r['status'] for r in rows], [r['status'] for r in as_csv])
        self.assertEqual(len(rows), len(self.doctor('-f', 'value').out.splitlines()))
        for arguments in ((), ('-c', 'detail'), ('-f', 'csv'), ('-f', 'value')):
            result = self.doctor(*arguments)
            self.assertEqual(1, result.status)
            self.assertIn(r'\x1b[2J', result.out)

    def test_only_a_long_word_passes_80_columns(self):
        self.write({'address': OTHER}, nova='compute_driver = libvirt.LibvirtDriver')
        lines = self.doctor().out.splitlines()
        self.assertEqual([], [x for x in lines if len(x) > 80 and ' ' in x[20:]])

    def test_a_check_that_breaks_down_hides_no_other(self):
        with mock.patch.object(hardware_checks, 'check_iommu', side_effect=KeyError):
            result = console.run('doctor', files=self.files)
        self.assertEqual(2, result.status)
        self.assertSays(
            result.words, 'broke down', f"Nova's type {TYPE} is on 1 parent"
        )


class HostTest(DoctorTestCase):
    def test_a_container_without_the_hosts_processes(self):
        self.machine.plug(hardware.t4(CARD))
        self.write(nova=NOVAS_CARD)
        self.assertEqual([], self.rows('processes', 'fail'))
        self.machine.hide_processes()
        self.assertFinds('processes', 'fail', 'PID namespace', '/host/proc')

    def test_state_in_a_containers_own_layer(self):
        self.write()
        (self.machine.folder / 'proc/mounts').write_text('overlay / overlay rw 0 0\n')
        self.assertFinds('state', 'fail', 'new container', 'volume')

    def test_a_libvirt_that_is_too_old_for_vendor_vfio(self):
        self.machine.plug(hardware.l40s(CARD, vfs=1))
        self.write({'address': CARD, 'vgpu_types': 1155, 'max_instances': 1})
        with mock.patch('accel_lifecycle.host.domains.version') as version:
            version.return_value = (8, 0, 0)
            self.assertFinds('versions', 'fail', 'libvirt 10.0.0')
            version.return_value = (10, 0, 0)
            self.assertEqual([], self.rows('versions', 'fail'))


class ConfigTest(DoctorTestCase):
    def test_a_bad_config_is_a_finding(self):
        for text, detail, fix in (
            ('[accel_lifecycle]\ndevice_spec = {', 'not valid JSON', 'Close each'),
            ('[accel_lifecycle]\ndevice_specs = 1', 'unknown option', 'device_spec?'),
            ('[accel_lifecycle]\nbind_timeout = soon', 'bind_timeout', 'Correct'),
            ('[accel_lifecycle', 'nova.conf', 'Correct'),
            ('\0', 'nova.conf:', 'UTF-8'),
        ):
            self.write(nova=text)
            self.assertFinds('config', 'fail', detail, fix)
            self.assertFinds('config', 'unchecked', 'are not checked')

    def test_a_missing_file_is_a_finding_and_a_closed_one_is_not_checked(self):
        self.files = [self.machine.folder / 'nova.conf']
        self.assertFinds('config', 'fail', 'cannot be read', '--config-file')
        with mock.patch('accel_lifecycle.doctor.site._is_closed', return_value=True):
            result = self.doctor()
        self.assertEqual(2, result.status)
        self.assertIn('Run doctor as root', result.words)

    def test_no_password_is_shown(self):
        login = (
            '[service_user]\nauth_type = v3password\nauth_url = http://127.0.0.1:1\n'
        )
        for line in (
            'password hunter2',
            'password = a$hunter2',
            'password = ${hunter2.x}',
        ):
            self.write({'address': CARD}, nova=login + line)
            result = self.doctor()
            self.assertEqual(1, result.status)
            self.assertNotIn('hunter2', result.out + result.err)

    def test_novas_own_driver(self):
        self.write(nova='compute_driver = libvirt.LibvirtDriver')
        self.assertFinds('config', 'fail', 'libvirt.', 'accel_lifecycle.LibvirtDriver')

    def test_post_copy_matters_only_with_vgpus(self):
        option = '[libvirt]\nlive_migration_permit_post_copy = true\n'
        for vgpus, count in ('', 0), (NOVAS, 1):
            self.write(nova=option + vgpus)
            fixes = [row['fix'] for row in self.rows('config', 'note')]
            self.assertEqual(count, ''.join(fixes).count('permit_post_copy = false'))

    def test_a_hook_that_the_host_needs_is_off(self):
        self.write(nova=f'[accel_lifecycle]\nenabled_hooks = arq\n{NOVAS}')
        self.assertFinds('config', 'fail', 'mdev hook', 'enabled_hooks')

    def test_the_two_files_differ(self):
        self.write(
            {'address': CARD}, nova='[accel_lifecycle]\ndevice_spec={"address":"*"}'
        )
        self.assertFinds('config', 'fail', 'differs', 'both files')

    def test_a_cards_driver_is_not_enabled(self):
        self.machine.plug(hardware.t4(CARD))
        self.write(base.T4_SPEC, drivers='lifecycle_pci_driver')
        self.assertFinds('config', 'fail', CARD, 'Add lifecycle_vgpu_driver')

    def test_cyborgs_file_alone_leads_to_novas(self):
        self.machine.plug(hardware.t4(CARD))
        nova_conf = self.machine.folder / 'nova.conf'
        self.write(
            base.T4_SPEC,
            nova=NOVAS,
            cyborg=f'[accel_lifecycle]\nnova_config_files = {nova_conf}',
        )
        del self.files[0]
        self.assertFinds('ownership', 'fail', CARD)

    def test_no_credentials(self):
        self.write({'address': CARD})
        self.assertFinds('credentials', 'fail', 'no credentials', 'admin and service')
        self.assertFinds('host-names', 'unchecked', 'credentials', '--os-cloud')


class InstallationTest(DoctorTestCase):
    def setUp(self):
        super().setUp()
        self.write(drivers=OURS)

    def test_the_supported_versions(self):
        for nova, cyborg, failures in (
            ('31.0.0', '14.1.0', 0),
            ('34.0.1.dev7', '17.0.0', 0),
            ('30.2.0', '13.0.0', 2),
            ('35.0.0.0rc1', '18.0.0', 2),
        ):
            versions = {'nova': nova, 'openstack-cyborg': cyborg}
            with mock.patch.object(metadata, 'version', versions.get):
                self.assertEqual(failures, len(self.rows('versions', 'fail')))

    def test_a_service_in_another_python_is_not_checked(self):
        def version(name):
            if name == 'openstack-cyborg':
                raise metadata.PackageNotFoundError
            return '34.0.0'

        with mock.patch.object(metadata, 'version', version):
            self.assertFinds('versions', 'unchecked', 'Cyborg is not installed')

    def test_a_missing_entry_point(self):
        self.installed = metadata.EntryPoints(
            each for each in _entry_points if each.name != 'lifecycle_pci_driver'
        )
        self.assertFinds('entry-points', 'fail', 'lifecycle_pci_driver', 'Reinstall')

    def test_the_alias_for_nova_is_not_active(self):
        finders = [f for f in sys.meta_path if '_accel_lifecycle_alias' not in repr(f)]
        with mock.patch.object(sys, 'meta_path', finders):
            self.assertFinds('entry-points', 'fail', '.pth', 'site-packages')

    def test_an_unknown_cyborg_driver(self):
        self.write(drivers='lifecycle_gpu_driver')
        self.assertFinds(
            'entry-points', 'fail', 'lifecycle_gpu', 'lifecycle_vgpu_driver'
        )

    def test_rootwrap_must_admit_our_context_and_find_its_helper(self):
        self.enterContext(mock.patch('os.path.ismount', return_value=True))
        folder = self.new_folder()
        self.write(nova=f'rootwrap_config = {folder}/rootwrap.conf')
        self.assertFinds('privsep', 'fail', 'is missing', 'rootwrap_config')

        (folder / 'rootwrap.conf').write_text(
            f'[DEFAULT]\nfilters_path = {folder}/filters\nexec_dirs = /none,{folder}'
        )
        (folder / 'filters').mkdir()
        installed = folder / 'filters' / FILTERS.name
        installed.write_text(FILTERS.read_text().replace('root, ', 'root, sh, ', 9))
        self.assertFinds('privsep', 'fail', 'privsep-helper', 'exec_dirs')
        (folder / 'privsep-helper').touch(0o755)
        self.assertFinds('privsep', 'note', 'No rootwrap filter', f'{folder}/filters')

        installed.write_text(FILTERS.read_text())
        self.assertFinds('privsep', 'ok', str(installed))

    def test_a_helper_command_must_exist(self):
        self.enterContext(mock.patch('os.path.ismount', return_value=True))
        section = '[accel_lifecycle_privsep]\nhelper_command ='
        self.write(nova=f'{section} /none/helper')
        self.assertFinds('privsep', 'fail', 'helper_command')
        self.write(nova=f'{section} {sys.executable} -m helper')
        self.assertFinds('privsep', 'ok', sys.executable)

    def test_the_services_user_must_be_able_to_write_its_folder(self):
        self.write()
        stranger = pwd.struct_passwd(('stranger', '', 54321, 54321, '', '', ''))
        with mock.patch.object(pwd, 'getpwuid', return_value=stranger):
            self.assertFinds('state', 'fail', 'cannot write', '-o stranger')

    def test_the_state_must_outlive_a_reboot(self):
        self.write()
        mounts = f'/dev/sda / ext4 rw 0 0\nnone {self.machine.folder} tmpfs rw 0 0\n'
        (self.machine.folder / 'proc/mounts').write_text(mounts)
        self.assertFinds('state', 'fail', 'tmpfs', 'local disk')

    def test_a_damaged_ledger(self):
        folder = self.bench.settings.state_path / 'compute'
        folder.mkdir(parents=True)
        (folder / 'ledger.json').write_text('{')
        self.assertFinds('state', 'fail', 'is damaged', 'Restore')

    def test_every_other_file_that_is_damaged(self):
        state = self.bench.settings.state_path
        names = (
            *('compute/direct.json', 'compute/layouts.json', 'compute/notes.json'),
            *('compute/rebuilds/notes.json', 'agent/reports.json', 'agent/notes.json'),
            f'agent/image-{CARD}.json',
        )
        for name in names:
            (state / name).parent.mkdir(parents=True, exist_ok=True)
            (state / name).write_text('{')
        rows = self.rows('state', 'fail')
        self.assertEqual(len(names), len(rows))
        self.assertSays(rows, *(f'{name} is damaged' for name in names))

    def test_a_ledger_that_nova_compute_cannot_write(self):
        folder = self.bench.settings.state_path / 'compute'
        folder.mkdir(parents=True)
        (folder / 'ledger.unwritable').touch()
        self.assertFinds('state', 'fail', 'cannot write', 'log')


class HardwareTest(DoctorTestCase):
    def test_passthrough_needs_the_iommu_and_a_plain_mdev_does_not(self):
        self.use_bench(iommu=False)
        self.machine.plug(hardware.t4(CARD), hardware.inspur_fpga(OTHER))
        self.write(base.T4_SPEC)
        self.assertFinds('iommu', 'note', 'is off')
        self.write({'vendor_id': '1bd4'})
        self.assertFinds('iommu', 'fail', OTHER, 'intel_iommu=on')
        self.assertEqual([], self.rows('drivers', 'fail'))

    def test_a_spec_that_matches_nothing(self):
        self.machine.plug(hardware.t4(CARD))
        self.write(base.T4_SPEC, {'vendor_id': '10de', 'product_id': '1eb9'})
        self.assertFinds(
            'specs', 'fail', f'1eb9 matches no device. This host has {CARD}'
        )

    def test_a_card_without_the_vgpu_driver(self):
        self.machine.plug(hardware.gpu(CARD))
        self.write(base.T4_SPEC)
        self.assertFinds('drivers', 'fail', 'no vGPU types', 'Load the vGPU driver')

    def test_a_neighbour_on_a_host_driver(self):
        self.machine.plug(
            hardware.gpu(CARD),
            hardware.function(
                OTHER, '8086', '1521', '0200', driver='igb', iommu_group=CARD
            ),
        )
        self.write({'address': CARD})
        self.assertFinds('drivers', 'fail', 'igb', 'vfio-pci')

    def test_vfs(self):
        self.machine.plug(hardware.a10(CARD, vfs=0))
        self.write({'address': CARD, 'vgpu_types': ['nvidia-593']})
        self.assertFinds('vfs', 'fail', CARD, f'sriov-manage -e {CARD}')
        self.machine.set_vfs(CARD, 32)
        self.assertFinds('vfs', 'ok', '32 VFs')

    def test_novas_type_is_not_on_its_card(self):
        self.machine.plug(hardware.v100(CARD))
        self.write(nova=NOVAS_CARD)
        self.assertFinds('drivers', 'fail', CARD, 'device_addresses')
        self.write(nova=NOVAS)
        self.assertFinds('drivers', 'fail', f'No card has {TYPE}', 'enabled_mdev_types')

    def test_a_card_that_nova_owns_too(self):
        self.machine.plug(hardware.a10(CARD), hardware.gpu(OTHER))
        self.write(
            {'address': CARD, 'vgpu_types': ['nvidia-593']},
            nova='[devices]\nenabled_mdev_types = nvidia-593\n'
            f'[mdev_nvidia-593]\ndevice_addresses = {VF}',
        )
        self.assertFinds('ownership', 'fail', CARD, 'device_spec')
        self.write(
            drivers='nvidia_gpu_driver',
            nova=f'[pci]\ndevice_spec={{"address":"{OTHER}"}}',
        )
        self.assertFinds('ownership', 'fail', OTHER, 'replace nvidia_gpu_driver')
        self.assertNotIn(OTHER, str(self.rows('switch', 'note')))

    def test_a_card_that_two_drivers_report(self):
        self.machine.plug(hardware.gpu(CARD))
        self.write({'address': CARD}, drivers=f'{OURS},nvidia_gpu_driver')
        self.assertFinds(
            'ownership', 'fail', 'lifecycle_pci_driver and nvidia_gpu_driver'
        )

    def test_foreign_mdevs_point_to_reclaim(self):
        self.machine.plug(hardware.t4(CARD))
        self.machine.create_mdev(CARD, TYPE, uuid(1))
        self.write(base.T4_SPEC)
        held_back, foreign = self.rows('capacity', 'note')
        self.assertSays(held_back['detail'], '1 of 4', uuid(1))
        self.assertIn('reclaim --all', foreign['fix'])


class SwitchTest(DoctorTestCase):
    def assertSwitch(self, verdicts, specs, drivers):
        *cards, recipe = self.rows('switch', 'note')
        for verdict, card in zip(verdicts, cards, strict=True):
            self.assertRegex(card['detail'], verdict)
        self.assertEqual(
            [
                '[accel_lifecycle]',
                *(f'device_spec = {json.dumps(spec)}' for spec in specs),
                '[agent]',
                f'enabled_drivers = {drivers}',
            ],
            recipe['config'].splitlines(),
        )
        self.assertIn(recipe['config'], self.doctor().out)

    def test_whole_gpus_and_the_inspur_card_switch_under_servers(self):
        self.machine.plug(hardware.gpu(CARD, audio=True), hardware.inspur_fpga(OTHER))
        self.write(drivers='nvidia_gpu_driver,inspur_fpga_driver')
        self.assertSwitch(
            [f'^{CARD} .* even under servers.$', f'^{OTHER} .* even under servers.$'],
            [{'address': CARD}, {'address': OTHER}],
            'lifecycle_fpga_driver,lifecycle_pci_driver',
        )
        self.assertEqual([], self.rows('switch', 'unchecked'))

    def test_a_whitelisted_gpu_keeps_its_class(self):
        self.machine.plug(hardware.gpu(CARD), hardware.gpu(OTHER))
        whitelist = f'[pci]\npassthrough_whitelist = {{"address": "{CARD}"}}'
        self.write(drivers='pci_driver', cyborg=whitelist)
        self.assertSwitch(
            ['even under servers.$'],
            [{'address': CARD, 'resource_class': 'CUSTOM_PCI'}],
            'lifecycle_pci_driver',
        )

    def test_cyborgs_newer_options_select_and_exclude(self):
        self.machine.plug(hardware.gpu(CARD), hardware.gpu(OTHER))
        pci = f'[pci]\ndevice_spec = {{"vendor_id": "10de"}}\nexclude_list = {OTHER}'
        self.write(drivers='pci_driver', cyborg=pci)
        self.assertSwitch(
            ['even under servers.$'],
            [{'address': CARD, 'resource_class': 'CUSTOM_PCI'}],
            'lifecycle_pci_driver',
        )

    def test_a_trait_that_we_do_not_report_is_named_with_its_successor(self):
        self.machine.plug(hardware.inspur_fpga(CARD))
        whitelist = '[pci]\npassthrough_whitelist = {"vendor_id": "1bd4"}'
        self.write(drivers='pci_driver', cyborg=whitelist)
        self.assertSwitch(
            ['require CUSTOM_FPGA_PRODUCT_ID_A115, not CUSTOM_PCI_PRODUCT_ID_A115'],
            [{'address': CARD, 'resource_class': 'CUSTOM_PCI'}],
            'lifecycle_fpga_driver',
        )

    def test_gpus_that_share_a_group_become_one_unit(self):
        self.machine.plug(hardware.gpu(CARD), hardware.gpu(OTHER, iommu_group=CARD))
        self.write(drivers='nvidia_gpu_driver')
        self.assertSwitch(
            [f'only if it has no ARQ.*one unit with {OTHER}', 'only if .*one unit'],
            [{'address': CARD}, {'address': OTHER}],
            'lifecycle_pci_driver',
        )

    def test_the_vfs_of_a_vgpu_card_become_one_line_once_it_is_drained(self):
        self.machine.plug(hardware.a10(CARD))
        self.machine.create_mdev(VF, 'nvidia-593', uuid(1))
        self.write(
            drivers='nvidia_gpu_driver',
            cyborg='[gpu_devices]\nenabled_vgpu_types = nvidia-593\n'
            f'[vgpu_nvidia-593]\ndevice_addresses = {VF},0000:04:00.5',
        )
        self.assertSwitch(
            [f'not safe until it is drained of mdev {uuid(1)}.$'],
            [{'address': CARD, 'vgpu_types': ['nvidia-593']}],
            'lifecycle_vgpu_driver',
        )
        self.assertFinds('switch', 'unchecked', 'ARQs is not known', '--os-cloud')

    def test_an_fpga_that_we_would_program_is_never_called_safe_unseen(self):
        self.machine.plug(
            hardware.intel_fpga(CARD, layout='opae'), hardware.alveo(OTHER)
        )
        self.write(drivers='intel_fpga_driver,xilinx_fpga_driver,intel_qat_driver')
        self.assertSwitch(
            ['no replacement for intel_qat_driver', *['only if it has no ARQ'] * 2],
            [{'address': CARD}, {'address': OTHER}],
            'intel_qat_driver,lifecycle_fpga_driver',
        )

    def test_a_card_that_we_would_withhold_is_not_safe(self):
        self.use_bench(iommu=False)
        self.machine.plug(hardware.gpu(CARD))
        self.write(drivers='nvidia_gpu_driver')
        self.assertSwitch(
            ['not safe.*IOMMU'], [{'address': CARD}], 'lifecycle_pci_driver'
        )
