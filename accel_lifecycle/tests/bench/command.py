"""Host commands from start to end, beside the libraries that they are built on."""

import functools
import os
import resource
import subprocess
import sys

from accel_lifecycle.tests.bench import rows, sampling

ROUNDS = 7
LIBRARIES = 'import cliff.app, cliff.lister, oslo_config.cfg'
OURS = 'import sys; from accel_lifecycle.cli.main import main; sys.exit(main())'
NO_GUESTS = """
import types
def registerErrorHandler(*args): pass
def openReadOnly(uri):
    return types.SimpleNamespace(listAllDomains=lambda flags: [], close=lambda: None)
"""


def measure(host):
    programs = host.machine.folder / 'programs'
    programs.mkdir()
    (programs / 'libvirt.py').write_text(NO_GUESTS)
    environment = {k: v for k, v in os.environ.items() if not k.startswith('OS_')} | {
        'PYTHONPATH': str(programs),
        # An installed package has its bytecode, where a checkout may have none.
        'PYTHONDONTWRITEBYTECODE': '',
        'PYTHONPYCACHEPREFIX': str(host.machine.folder / 'bytecode'),
    }

    def run(*arguments):
        began = _children_seconds()
        subprocess.run(
            [sys.executable, '-c', *arguments],
            env=environment,
            stdout=subprocess.DEVNULL,
            check=True,
        )
        return _children_seconds() - began

    floor = functools.partial(run, LIBRARIES)
    for name in ('inventory', 'status', 'who'):
        ours = functools.partial(run, OURS, '--config-file', host.config_file, name)
        ours()
        yield rows.Row(
            f'`{name}`, against importing cliff and oslo.config',
            's',
            *sampling.in_turns(ROUNDS, floor, ours),
            rows.at_most(0.3, 's'),
        )


def _children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
