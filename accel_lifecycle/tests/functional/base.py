"""One cloud for each test process, emptied after every test.

With ``ACCEL_LIFECYCLE_STOCK=1`` the hosts run Nova's own driver, which shows
which tests need ours.
"""

import atexit
from concurrent import futures
import functools
import os
import sys
import threading
import time

import stevedore
import testtools
from testtools import content

from accel_lifecycle.sim import cloud

STOCK = os.environ.get('ACCEL_LIFECYCLE_STOCK', '0') not in ('', '0')


@functools.cache
def _shared_cloud():
    # For this process, and for Cyborg's.
    plugin = os.path.join(os.path.dirname(__file__), 'acme')
    sys.path.append(plugin)
    # A test that needs no cloud may have listed the plugins already.
    stevedore.ExtensionManager.ENTRY_POINT_CACHE.clear()
    paths = filter(None, (os.environ.get('PYTHONPATH'), plugin))
    os.environ['PYTHONPATH'] = os.pathsep.join(paths)
    shared = cloud.Cloud(stock=STOCK)
    shared.setUp()
    atexit.register(shared.cleanUp)
    return shared


class TestCase(testtools.TestCase):
    """``self.cloud`` starts with no hosts, flavors, profiles or servers."""

    def setUp(self):
        super().setUp()
        self.cloud = _shared_cloud()
        self.addCleanup(self.cloud.reset)
        self.addOnException(self._attach_logs)

    def in_background(self, function, *args, **kwargs):
        """Start a call in another thread, and return its future."""
        future = futures.Future()

        def run():
            try:
                future.set_result(function(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return future

    def wait_until(self, condition, timeout=300):
        """For work in a thread of the product's own, which no operation waits for."""
        deadline = time.monotonic() + timeout
        while not condition():
            if time.monotonic() > deadline:
                self.fail(f'The condition was still false after {timeout} s')
            time.sleep(0.02)

    def assertFails(self, reason, operation, *args, **kwargs):
        """Assert that Nova accepts an operation and fails it. Return the server."""
        error = self.assertRaises(cloud.OperationFailed, operation, *args, **kwargs)
        self.assertRegex(error.reason, reason)
        return error.server

    def assertBootFails(self, reason, boot, *args):
        """After an attempt to reschedule, only the log has a reason of Nova's."""
        self.assertFails('Exhausted all hosts', boot, *args)
        self.assertIn(reason, self.cloud.logs()['nova'])

    def assertRefused(self, status, operation, *args, **kwargs):
        """Assert that an API turns a request down. Return the error."""
        error = self.assertRaises(cloud.Refused, operation, *args, **kwargs)
        self.assertEqual(status, error.status, str(error))
        return error

    def _attach_logs(self, exc_info):
        if not issubclass(exc_info[0], self.skipException):
            for name, text in self.cloud.logs().items():
                if text:
                    self.addDetail(f'{name}-log', content.text_content(text))
