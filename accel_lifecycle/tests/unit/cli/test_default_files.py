import pathlib

import fixtures
import testtools

from accel_lifecycle.cli import config

DRIVER = '[DEFAULT]\ncompute_driver = accel_lifecycle.LibvirtDriver\n'
GROUP = '[accel_lifecycle]\nbind_timeout = 5\n'


class DefaultFilesTest(testtools.TestCase):
    def chosen(self, **contents):
        folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        for name, text in contents.items():
            (folder / name).write_text(text)
        patterns = [(f'{folder}/nova', f'{folder}/nova_*'), (f'{folder}/cyborg',)]
        self.patch(config, 'DEFAULT_FILES', patterns)
        return [pathlib.Path(path).name for path in config.default_files()]

    def test_all_of_novas_files_are_read(self):
        self.assertEqual(
            ['nova', 'nova_compute'],
            self.chosen(nova=GROUP, nova_compute='[DEFAULT]\nhost = a\n', cyborg=GROUP),
        )

    def test_our_driver_is_enough(self):
        self.assertEqual(['nova'], self.chosen(nova=DRIVER))

    def test_our_group_counts_for_more_than_our_driver(self):
        self.assertEqual(['cyborg'], self.chosen(nova=DRIVER, cyborg=GROUP))

    def test_a_controller_is_no_compute_host(self):
        self.assertEqual([], self.chosen(nova='[api]\nmax_limit = 5\n', cyborg=''))
