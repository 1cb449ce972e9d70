"""A host needs only one of Nova and Cyborg, and the command line neither."""

import subprocess
import sys

import testtools

_IMPORT_ALL = """
import importlib, pkgutil, sys

absent, *layers = sys.argv[1:]
sys.modules.update(dict.fromkeys(absent.split(',')))
for layer in layers:
    package = importlib.import_module(f'accel_lifecycle.{layer}')
    found = pkgutil.walk_packages(getattr(package, '__path__', []), f'{layer}.')
    for module in found:
        importlib.import_module(f'accel_lifecycle.{module.name}')
"""


class ImportsTest(testtools.TestCase):
    def assertImports(self, absent, *layers):
        result = subprocess.run(
            [sys.executable, '-c', _IMPORT_ALL, absent, *layers],
            capture_output=True,
            text=True,
        )
        self.assertEqual(0, result.returncode, result.stderr)

    def test_the_command_line_and_the_contract_need_neither(self):
        self.assertImports('nova,cyborg', 'cli', 'devices', 'lifecycle', 'sim.contract')

    def test_the_agent_needs_no_nova(self):
        self.assertImports('nova', 'agent')

    def test_the_hooks_need_no_cyborg(self):
        self.assertImports('cyborg', 'compute', 'compute.hooks')
