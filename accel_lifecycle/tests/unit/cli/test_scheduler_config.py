"""``discover --config --scheduler``, and ``doctor`` on the scheduler's host."""

from unittest import mock

from accel_lifecycle.conf import files
from accel_lifecycle.tests import console
from accel_lifecycle.tests.unit.cli import test_doctor

CONTROLLER = '[api_database]\nconnection = sqlite://\n'
OWN = """\
[filter_scheduler]
available_filters = nova.scheduler.filters.all_filters
available_filters = acme.RackFilter
enabled_filters = ComputeFilter, RackFilter,
weight_classes = nova.scheduler.weights.ram.RAMWeigher
"""


class SchedulerTest(test_doctor.DoctorTestCase):
    def setUp(self):
        super().setUp()
        self.main = self.machine.folder / 'nova.conf'
        self.main.write_text(CONTROLLER)
        self.drop_in = self.machine.folder / 'nova.conf.d/scheduler.conf'
        self.drop_in.parent.mkdir()
        self.files = [self.main]

    def discover(self, *words):
        return console.run('discover', '--scheduler', *words, files=self.files)

    def verdicts(self):
        rows = self.doctor('-f', 'json').rows
        return [(r['status'], r['detail']) for r in rows if r['check'] == 'scheduler']

    def assertVerdict(self, status, pattern):
        found, detail = self.verdicts()[-1]
        self.assertEqual(status, found, detail)
        self.assertRegex(detail, pattern)

    def test_doctor_fails_until_the_printed_lines_are_there(self):
        self.assertVerdict('fail', 'spreads guests')
        printed = self.discover('--config').out
        self.assertIn('ServerGroupAffinityFilter,AcceleratorFilter\n', printed)
        self.drop_in.write_text(printed)

        self.assertVerdict('ok', 'loads our filter and weigher')
        self.assertNotIn('compute_driver', self.doctor().out)
        self.assertEqual(printed, self.discover('--config').out)

    def test_an_operators_own_are_kept(self):
        self.main.write_text(OWN)
        done = self.discover('--config')

        self.assertEqual(
            [
                '[filter_scheduler]',
                'available_filters = nova.scheduler.filters.all_filters',
                'available_filters = acme.RackFilter',
                'available_filters = accel_lifecycle.scheduler.AcceleratorFilter',
                'enabled_filters = ComputeFilter,RackFilter,AcceleratorFilter',
                'weight_classes = nova.scheduler.weights.ram.RAMWeigher,'
                'accel_lifecycle.scheduler.AcceleratorWeigher',
            ],
            done.out.splitlines(),
        )
        self.assertIn(f'{self.main} sets enabled_filters without our plugin', done.err)
        self.drop_in.write_text(done.out)
        self.assertVerdict('fail', 'wins over a drop-in file')

    def test_lines_that_cannot_work(self):
        printed = self.discover('--config').out
        for old, new, verdict in (
            ('available_filters = accel', '#', ('fail', 'missing from available_f')),
            ('available_filters = nova', '#', ('fail', "hides Nova's filters")),
            ('weight_classes', '#', ('fail', 'missing from weight_classes')),
            (']', ']\naccelerator_weight_multiplier = much', ('fail', 'not a number')),
            (']', ']\nram_weight_multiplier = 5', ('note', 'can outweigh ours')),
            (']', ']\naccelerator_weight_multiplier = -1', ('ok', 'loads')),
        ):
            self.main.write_text(printed.replace(old, new))
            self.assertVerdict(*verdict)

    def test_a_compute_host_need_not_have_them(self):
        self.write()
        self.assertEqual([], self.verdicts())
        self.write(nova=CONTROLLER)
        self.assertVerdict('note', 'spreads guests')

    def test_it_prints_nothing_where_it_could_drop_a_filter(self):
        self.main.write_text('[filter_scheduler\n')
        for words, why in (
            (['--config'], 'cannot be read'),
            ([], 'Add --config'),
            (['--config', '--cyborg'], 'not allowed with'),
        ):
            done = self.discover(*words)
            self.assertEqual('', done.out)
            self.assertIn(why, done.err)

    def test_with_no_file_it_says_so(self):
        self.files, missing = [], (str(self.machine.folder / 'none.conf'),)
        with mock.patch.object(files, 'SCHEDULER', missing):
            done = self.discover('--config')
        self.assertIn('AcceleratorWeigher', done.out)
        self.assertIn("Nova's default filters", done.err)
