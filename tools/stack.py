"""Run the tests on production services, then print "N passed, N failed"."""

import argparse
import os
import shutil
import sys
import tempfile

import check

PROGRAMS = ('/usr/sbin/mariadbd', '/usr/lib/rabbitmq/bin/rabbitmq-server')


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--long', action='store_true', help='Run every test.')
    parser.add_argument('pattern', nargs='*', help='Run only the tests that match.')
    options = parser.parse_args()
    if missing := [path for path in PROGRAMS if not shutil.which(path)]:
        parser.error(f'{missing[0]} is missing. Run tools/install-stack.')

    # The tests share one cloud, and restart its services.
    arguments = ['--serial', *options.pattern]
    if not options.long:
        arguments += ['--exclude-regex', r'\.Long']
    # The data folders go from here, even if the tests' process is killed.
    with tempfile.TemporaryDirectory(prefix='accel-lifecycle-stack-') as folder:
        os.environ['TMPDIR'] = folder
        counts = check.run_suite('stack', arguments)
    return check.report(counts)


if __name__ == '__main__':
    sys.exit(main())
