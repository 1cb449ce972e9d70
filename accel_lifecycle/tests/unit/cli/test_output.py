"""Progress, colour, usage bars, and what starting a command imports."""

import io
import subprocess
import sys
import types

import fixtures
import testtools

from accel_lifecycle.cli import query, status, text


class Terminal(io.StringIO):
    def isatty(self):
        return True


class ProgressTest(testtools.TestCase):
    def play(self, stream, *moments):
        shown = query.Progress(stream, iter([0, *moments]).__next__)
        for done in range(1, len(moments) + 1):
            shown.show('cards', done, 9)
        shown.clear()
        return stream.getvalue()

    def test_short_run_is_silent(self):
        self.assertEqual('', self.play(Terminal(), 0.5, 1.9))

    def test_log_gets_a_line_now_and_then(self):
        self.assertEqual(
            'Reading cards: 1 of 9\nReading cards: 3 of 9\n',
            self.play(io.StringIO(), 11, 15, 22),
        )

    def test_terminal_line_is_erased(self):
        line = 'Reading cards: 1 of 9'
        self.assertEqual(f'\r{line}\r{" " * len(line)}\r', self.play(Terminal(), 3))


class StyleTest(testtools.TestCase):
    def test_colour_only_on_a_terminal_that_wants_it(self):
        self.useFixture(fixtures.EnvironmentVariable('TERM', 'xterm'))
        self.useFixture(fixtures.EnvironmentVariable('NO_COLOR'))
        self.assertIn('\x1b', text.Style(Terminal()).bad('leak'))
        self.assertEqual('leak', text.Style(io.StringIO()).bad('leak'))
        self.useFixture(fixtures.EnvironmentVariable('NO_COLOR', '1'))
        self.assertEqual('leak', text.Style(Terminal()).bad('leak'))

    def test_ascii_output(self):
        plain = text.Style(io.TextIOWrapper(io.BytesIO(), 'ascii'))

        self.assertEqual(('|- ', '|  '), plain.branch(False))


class BarTest(testtools.TestCase):
    def test_no_part_vanishes(self):
        for (used, held_back, free), expected in {
            (1, 1, 2): '##xx....',
            (1, 0, 63): '#.......',
            (62, 1, 1): '######x.',
            (0, 0, 0): ' ' * 8,
        }.items():
            card = types.SimpleNamespace(
                used=used, held_back=held_back, free=free, unknown=()
            )
            self.assertEqual(expected, ''.join(status._bar(card)))


class StartTest(testtools.TestCase):
    def test_no_heavy_library_is_imported(self):
        program = (
            'import sys; from accel_lifecycle.cli import audit, flavor, main;'
            'from accel_lifecycle.cli import status, why; main.App();'
            'print(*{name.partition(".")[0] for name in sys.modules})'
        )
        loaded = subprocess.check_output([sys.executable, '-c', program], text=True)

        heavy = {'cyborg', 'keystoneauth1', 'nova', 'openstack', 'oslo_messaging'}
        self.assertEqual(set(), heavy & {*loaded.split()})
