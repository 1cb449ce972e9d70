"""Measure the product beside stock Nova and Cyborg, as performance.md says."""

import argparse
import importlib
import os
import sys
import tempfile
import time
import warnings

from accel_lifecycle.tests.bench import hosts, jobs, rows

# These come first, since a cloud patches the interpreter that it runs in.
ON_A_HOST = ('discover', 'memory', 'command', 'scale', 'pool_scale')
IN_A_CLOUD = (
    'boot',
    'pools',
    'plain',
    'arqs',
    'new_card',
    'report',
    'trace',
    'scheduler',
    'cloud_scale',
)
ALL = ON_A_HOST + IN_A_CLOUD


def measure(name, subject):
    began = time.monotonic()
    found = list(importlib.import_module(f'{__package__}.{name}').measure(subject))
    print(f'{name} took {time.monotonic() - began:.0f} s', file=sys.stderr)
    return found


def on_a_host(names):
    with tempfile.TemporaryDirectory(prefix='accel-lifecycle-') as folder:
        host = hosts.usual(folder)
        for name in names:
            yield from measure(name, host)


def in_a_cloud(names):
    from accel_lifecycle.sim.cloud import Cloud

    with Cloud(timeout=600) as cloud:
        for name in names:
            yield from measure(name, cloud)
            cloud.reset()


def main():
    parser = argparse.ArgumentParser(f'python -m {__package__}', description=__doc__)
    parser.add_argument(
        'names', nargs='*', metavar='NAME', help=f'{", ".join(ALL)}. By default, all.'
    )
    parser.add_argument(
        '--trace', metavar='FILE', help='The jobs to replay. By default, seeded ones.'
    )
    arguments = parser.parse_args()
    wanted = arguments.names or ALL
    try:
        jobs.JOBS[:] = jobs.read(arguments.trace) if arguments.trace else jobs.seeded()
    except (OSError, ValueError) as error:
        parser.error(f'{arguments.trace}: {error}')
    if unknown := [name for name in wanted if name not in ALL]:
        parser.error(f'there is no {unknown[0]!r}. Choose from {", ".join(ALL)}.')

    warnings.simplefilter('ignore')
    os.environ['PYTHONWARNINGS'] = 'ignore'
    found = []
    for run, group in ((on_a_host, ON_A_HOST), (in_a_cloud, IN_A_CLOUD)):
        if names := [name for name in group if name in wanted]:
            found += run(names)
    print(rows.table(found))
    print(f'\n{os.cpu_count()} cores, load average {os.getloadavg()[1]:.1f}')


if __name__ == '__main__':
    main()
