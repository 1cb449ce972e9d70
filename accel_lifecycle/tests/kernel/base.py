import os
import pathlib

import fixtures
import testtools
from testtools import content

from accel_lifecycle.tests.kernel import guest


class TestCase(testtools.TestCase):
    """Runs as the service user. Only ``self.operator`` is root."""

    sys = pathlib.Path('/sys')

    def setUp(self):
        super().setUp()
        if not guest.is_here():
            self.skipTest('This needs the guest of "tox -e kernel"')
        self.operator = guest.operator()
        self.log = self.useFixture(fixtures.FakeLogger())
        self.addOnException(self._attach_log)

    def store(self, path, text):
        self.operator.write(path, text)

    def hold(self, device, descriptors='both'):
        self.addCleanup(self.let_go, device)
        return self.operator.hold(device, descriptors)

    def let_go(self, device):
        self.operator.let_go(device)

    def holders(self, group):
        return self.operator.holders(group)

    def add_parent(self):
        self.addCleanup(self.remove_parent)
        self.operator.run('modprobe', 'mtty', f'parent={guest.PARENT}')

    def remove_parent(self):
        if os.path.exists('/sys/module/mtty'):
            self.operator.run('rmmod', 'mtty')

    def add_rdma_device(self, name):
        run = self.operator.run
        run('modprobe', '-a', 'dummy', 'crc32_generic', 'rdma_rxe')
        run('ip', 'link', 'add', f'net-{name}', 'up', 'type', 'dummy')
        self.addCleanup(self._remove_rdma_devices, f'net-{name}')
        run('rdma', 'link', 'add', name, 'type', 'rxe', 'netdev', f'net-{name}')

    def rename_rdma_device(self, old, new):
        self.operator.run('rdma', 'dev', 'set', old, 'name', new)

    def _remove_rdma_devices(self, link):
        for name in os.listdir('/sys/class/infiniband'):
            self.operator.run('rdma', 'link', 'delete', name)
        self.operator.run('ip', 'link', 'delete', link)

    def _attach_log(self, exc_info):
        lines = pathlib.Path(guest.DAEMON_LOG).read_text().splitlines()
        self.addDetail('daemons', content.text_content('\n'.join(lines[-8:])))
