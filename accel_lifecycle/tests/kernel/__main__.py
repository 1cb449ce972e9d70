"""Run these tests inside the guest. tools/kernel.py starts this."""

import os
import re
import sys
import unittest

import subunit
import testtools

from accel_lifecycle.tests.kernel import guest


def show(test):
    """Print each result at once, since the guest may not live to give a summary."""
    began, ended = test['timestamps']
    name = test['id'].removeprefix(f'{__package__}.')
    print(f'{test["status"]:8}{(ended - began).total_seconds():6.1f} s  {name}')
    if test['status'] != 'success':
        for title, detail in test['details'].items():
            print(f'--- {title}\n{detail.as_text()}')


def main(patterns):
    if not guest.is_here():
        sys.exit('These tests change the kernel. Run them with "tox -e kernel".')
    with open('results.subunit', 'wb', buffering=0) as stream:
        guest.set_up()
        found = unittest.TestLoader().discover(
            os.path.dirname(__file__), top_level_dir=str(guest.ROOT)
        )
        wanted = re.compile('|'.join(patterns))
        tests = [t for t in testtools.iterate_tests(found) if wanted.search(t.id())]
        result = testtools.ExtendedToStreamDecorator(
            testtools.CopyStreamResult(
                [testtools.StreamToDict(show), subunit.StreamResultToBytes(stream)]
            )
        )
        result.startTestRun()
        unittest.TestSuite(tests).run(result)
        result.stopTestRun()
    # Nova's threads would keep the interpreter waiting.
    os._exit(0 if result.wasSuccessful() else 1)


if __name__ == '__main__':
    main(sys.argv[1:])
