"""The first page of the manual, on a host that has no setting for any card."""

import os

from oslo_config import cfg

from accel_lifecycle.tests.cloud import base
from accel_lifecycle.tests.cloud.guest import calls
from accel_lifecycle.tests.cloud.services import settings


class LongBareHostTest(base.TestCase):
    cards = ()
    compute_conf = settings.NOVAS_DRIVER | {'accel_lifecycle': {'device_spec': None}}

    def test_discover_restart_flavors_and_boot(self):
        host = self.first
        path, found = host.folder / 'discovered.conf', {}
        path.write_text(host.run('accel-lifecycle', 'discover', '--config'))
        cfg.ConfigParser(os.fspath(path), found).parse()
        self.configure(host, conf=found)
        self.cloud.command('flavors', '--create', '--vcpus=1', '--ram=64', '--disk=0')

        listed = self.api.nova.get('/flavors').json()['flavors']
        flavors = {each['name']: each['id'] for each in listed}
        # The flavors with several cards add to that name.
        whole = min(name for name in flavors if name.startswith('1234-'))
        for name in 'dual-port-serial', whole:
            server = self.api.create_server(flavors[name], host)
            self.assertStatus(server, 'ACTIVE', host)
            self.assertEqual(1, len(host.call(calls.read).guests[server.uuid]))
        self.audit()
