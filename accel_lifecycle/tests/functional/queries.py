"""What the tests of the operator's queries and commands share."""

import io
import json
import logging
import os
import uuid

import fixtures
import openstack

from accel_lifecycle import api
from accel_lifecycle.cli import main
from accel_lifecycle.sim import cloud
from accel_lifecycle.sim.cloud import operator
from accel_lifecycle.tests.functional import kinds

ARQS = '/v2/accelerator_requests'


class Result:
    def __init__(self, status, out, err):
        self.status, self.out, self.err = status, out, err

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def words(self):
        """The output, with its folding undone."""
        return ' '.join(self.out.split())


class TestCase(kinds.TestCase):
    kind = kinds.MOVABLE_VGPU

    def setUp(self):
        super().setUp()
        for name in [name for name in os.environ if name.startswith('OS_')]:
            if 'EVENTLET' not in name:
                self.set_variable(name, None)
        path = operator.write_clouds_yaml(self.cloud)
        self.set_variable('OS_CLIENT_CONFIG_FILE', str(path))
        self.set_variable('COLUMNS', '80')
        self.useFixture(
            fixtures.MockPatch('accel_lifecycle.cli.config.DEFAULT_FILES', ())
        )
        self._host = None
        self.useFixture(
            fixtures.MockPatch(
                'libvirt.openReadOnly', lambda uri: self._open_libvirt(), create=True
            )
        )

    def set_variable(self, name, value):
        self.useFixture(fixtures.EnvironmentVariable(name, value))

    def connect(self, name='sim'):
        connection = openstack.connect(cloud=name)
        self.addCleanup(connection.close)
        return connection

    def inspector(self, on=None, cloud='sim'):
        """One that runs on a host, or else on the operator's laptop."""
        self._host = on
        return api.Inspector(
            cloud and self.connect(cloud), config_files=[on.nova_conf] if on else []
        )

    def command(self, *words, on=None, cloud='sim'):
        self._host = on
        words += ('--os-cloud', cloud) if cloud else ()
        words += ('--config-file', str(on.nova_conf)) if on else ()
        app = main.App()
        app.stdout, app.stderr = io.StringIO(), io.StringIO()
        root = logging.getLogger()
        handlers, level = root.handlers, root.level
        root.handlers = []
        try:
            status = app.run(list(words))
        finally:
            root.handlers = handlers
            root.setLevel(level)
        return Result(status, app.stdout.getvalue(), app.stderr.getvalue())

    def allocate(self, provider, consumer=None, resources=None, kind=None):
        """Write a consumer's allocation behind Nova's back."""
        consumer = consumer or str(uuid.uuid4())
        placement = self.cloud.placement
        old = placement.get(f'/allocations/{consumer}')
        held = {u: {'resources': a['resources']} for u, a in old['allocations'].items()}
        found = placement.providers()[provider]
        held[found.uuid] = {
            'resources': resources or dict.fromkeys(found.inventories, 1)
        }
        self.put_allocations(consumer, held, kind)
        return consumer

    def put_allocations(self, consumer, allocations, kind=None):
        old = self.cloud.placement.get(f'/allocations/{consumer}')
        body = {
            'allocations': allocations,
            'consumer_generation': old.get('consumer_generation'),
            'consumer_type': kind or 'INSTANCE',
            'project_id': cloud.TENANT.project_id,
            'user_id': cloud.TENANT.name,
        }
        self.cloud.placement.request('PUT', f'/allocations/{consumer}', body)

    def create_arq(self):
        body = {'device_profile_name': self.profile(kinds.VGPU_GROUP)}
        return self.cloud.cyborg.request('POST', ARQS, body)['arqs'][0]['uuid']

    def start_bind(self, arq, host, server):
        provider = self.cloud.placement.providers()[f'{host.name}_{kinds.T4}']
        values = {
            'hostname': host.name,
            'device_rp_uuid': provider.uuid,
            'instance_uuid': server,
        }
        patch = [{'op': 'add', 'path': f'/{k}', 'value': v} for k, v in values.items()]
        try:
            self.cloud.cyborg.request(
                'PATCH', ARQS, {arq: patch}, service_user=cloud.NOVA
            )
        except cloud.Refused as error:
            # The ARQ is bound all the same, as when a server is deleted in its boot.
            if 'Unexpected event code 404' not in str(error):
                raise

    def bind_arq(self, host, server=None):
        arq = self.create_arq()
        self.start_bind(arq, host, server or str(uuid.uuid4()))
        self.cloud.settle()
        return arq

    def delete_arq(self, arq):
        self.cloud.cyborg.request(
            'DELETE', f'{ARQS}?arqs={arq}', service_user=cloud.NOVA
        )

    def _open_libvirt(self):
        connection = self._host.libvirt.connect()
        # Nova never closes one, so its fake cannot.
        connection.close = lambda: None
        return connection
