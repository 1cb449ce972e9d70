"""One cloud of two hosts for the whole run. A test must leave it as it found it."""

import atexit
import functools
import itertools
import json
import os

from accel_lifecycle.sim import hardware
from accel_lifecycle.tests.functional import kinds
from accel_lifecycle.tests.functional.kinds import FPGA, OTHER_T4, T4, TYPE
from accel_lifecycle.tests.stack.services import backend, cloud, daemon

ARQS = '/v2/accelerator_requests'
CREATE, BIND, DELETE = (f'^{method} {ARQS}' for method in ('POST', 'PATCH', 'DELETE'))
DATA = 'accel_lifecycle_object.data'

_names = (f'name{number}' for number in itertools.count(1))


@functools.cache
def _set_up(make, *args):
    fixture = make(*args)
    fixture.setUp()
    atexit.register(fixture.cleanUp)
    return fixture


class TestCase(kinds.TestCase):
    """``first`` and ``second`` each have a T4 and an FPGA for Cyborg, and Nova's T4."""

    kind = kinds.MOVABLE_VGPU

    def setUp(self):
        # Not the functional tests' own, which starts their cloud.
        super(kinds.base.TestCase, self).setUp()
        self.backend = _set_up(backend.Backend)
        self.cloud = _set_up(cloud.Cloud, self.backend)
        self.arq_owner = self.backend.keystone.users['tenant']
        self._failed = False
        self._notifications = []
        self.addOnException(self._attach_logs)
        self.addOnException(self._note_failure)
        self.addCleanup(self._start_afresh_if_failed)
        for log in self.cloud.folder.glob('*.log'):
            os.truncate(log, 0)
        if not self.cloud.hosts:
            self._add_hosts()
        self.first, self.second = self.cloud.hosts.values()
        self.addCleanup(self._check_nothing_is_left)

    def flavor(self, kind=None):
        if (kind or self.kind) == kinds.NOVA:
            return self.cloud.create_flavor(
                {'resources1:VGPU': '1', 'trait1:OWNER_NOVA': 'required'}
            )
        return super().flavor(kind)

    def profile(self, *groups):
        self.cloud.cyborg.create_profile(name := next(_names), *groups)
        return name

    def add_user(self, project, *roles):
        return self.backend.keystone.add_user(next(_names), project, *roles)

    def wait_until(self, condition, timeout=daemon.PATIENCE / 4):
        super().wait_until(condition, timeout)

    def heard(self, event, server):
        """Wait for one of our notifications to be in the broker, and return it."""
        priority = 'error' if event == 'release_failed' else 'info'

        def find():
            queue = f'accel_lifecycle_notifications.{priority}'
            for body in self.backend.rabbitmq.take(queue):
                self._notifications.append(json.loads(json.loads(body)['oslo.message']))
            return [
                each
                for each in self._notifications
                if each['event_type'] == f'accelerator.{event}'
                and each['payload'][DATA]['server'] == server.uuid
            ]

        self.wait_until(find)
        return find()[0]

    def bring_back_services(self):
        """Start whatever has been stopped, and wait until it works."""
        cyborg = self.cloud.cyborg
        servers = self.backend.rabbitmq.node, self.cloud.placement.api, cyborg.api
        for each in (*servers, cyborg.conductor):
            each.start()
        for each in servers:
            each.wait_for_port()
        cyborg.wait_for_conductor()

    def _add_hosts(self):
        hosts = [
            self.cloud.add_host(
                hardware.t4(T4),
                hardware.t4(OTHER_T4),
                hardware.inspur_fpga(FPGA),
                device_spec=[kinds.VGPU_SPEC, kinds.FPGA_SPEC],
                nova_vgpus={TYPE: [OTHER_T4]},
            )
            for _ in range(2)
        ]
        self.repair(*hosts)

    def _check_nothing_is_left(self):
        if not self._failed:
            for server in self.cloud.servers():
                server.delete()
            self.assertTidy()
            self._assertNoSecretEscaped()

    def _assertNoSecretEscaped(self):
        users = self.backend.keystone.users.values()
        # Every Fernet token begins like this.
        secrets = ['gAAAAA', *(user.credentials['password'] for user in users)]
        logs = self.cloud.logs() | {'notifications': str(self._notifications)}
        self.assertEqual(
            [], [name for name in logs if any(s in logs[name] for s in secrets)]
        )

    def _note_failure(self, exc_info):
        self._failed = True

    def _start_afresh_if_failed(self):
        if self._failed:
            self.bring_back_services()
            self.cloud.reset()
