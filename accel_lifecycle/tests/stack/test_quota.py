"""Each size of a pool has a limit of its own, in Keystone's unified limits."""

import contextlib
import os
import shlex
import subprocess

from openstack import connection
from oslo_config import cfg
from oslo_limit import limit

from accel_lifecycle import api
from accel_lifecycle.sim import hardware
from accel_lifecycle.tests.functional import kinds
from accel_lifecycle.tests.functional.kinds import HALF, SMALL
from accel_lifecycle.tests.stack import base
from accel_lifecycle.tests.stack.services import daemon

# isort: split
from nova.limit import utils as nova_limits

CARDS = '0000:90:00.0', '0000:91:00.0'
USUAL = 'servers', 'class:VCPU', 'class:MEMORY_MB', 'class:DISK_GB'


class TestCase(base.TestCase):
    def use_unified_limits(self):
        keystone = self.backend.keystone
        # In place of the credentials in [oslo_limit].
        reader = connection.Connection(session=keystone.users['admin'].session)
        self.patch(limit, '_SDK_CONNECTION', reader.identity)
        endpoint = reader.identity.get_endpoint(keystone.endpoint_id('compute'))
        novas = nova_limits.IdentityClient(
            reader.identity, endpoint.service_id, endpoint.region_id
        )
        self.patch(nova_limits, 'IDENTITY_CLIENT', novas)
        for group, name, value in (
            ('oslo_limit', 'endpoint_id', endpoint.id),
            ('quota', 'driver', 'nova.quota.UnifiedLimitsDriver'),
        ):
            cfg.CONF.set_override(name, value, group)
            self.addCleanup(cfg.CONF.clear_override, name, group)

    def add_pool(self, **keys):
        host, specs = self.first, self.first.config.device_spec
        host.machine.plug(*map(hardware.t4, CARDS))
        pool = kinds.POOL_SPEC | {'address': '0000:9?:00.0'} | keys
        host.restart_compute(device_spec=[*specs, pool])
        self.addCleanup(self._remove_pool, specs)
        return host

    def _remove_pool(self, specs):
        for server in self.cloud.servers():
            server.delete()
        for card in CARDS:
            self.first.machine.unplug(card)
        self.first.restart_compute(device_spec=specs)


class QuotaTest(TestCase):
    def test_a_project_at_its_limit_of_one_size_can_boot_another(self):
        host = self.add_pool()
        self.use_unified_limits()
        small, half = self.direct_flavor(SMALL), self.direct_flavor(HALF)

        with contextlib.ExitStack() as limits:
            amounts = dict.fromkeys(USUAL, -1) | {
                f'class:{SMALL}': 1,
                f'class:{HALF}': 2,
            }
            for name, amount in amounts.items():
                limits.enter_context(self.backend.keystone.limit(name, amount))
            first = self.cloud.boot(small)
            self.assertIn(SMALL, str(self.assertRefused(403, self.cloud.boot, small)))
            self.assertHas(self.cloud.boot(half), host)
            self.assertHas(self.cloud.boot(half), host)
            self.assertIn(HALF, str(self.assertRefused(403, self.cloud.boot, half)))
            first.delete()
            self.assertHas(self.cloud.boot(small), host)


class LongAdoptionTest(TestCase):
    def run_as_admin(self, command):
        program, *words = shlex.split(command)
        credentials = self.backend.keystone.users['admin'].credentials
        variables = {f'OS_{key.upper()}': value for key, value in credentials.items()}
        done = subprocess.run(
            [daemon.script(program), *words],
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        self.assertEqual(0, done.returncode, done.stderr)
        return done.stdout

    def test_the_limits_of_the_plan_hold_a_project_to_its_old_quota(self):
        host, keystone = self.add_pool(default_type='GRID T4-4C'), self.backend.keystone
        self.use_unified_limits()
        admin = connection.Connection(session=keystone.users['admin'].session)
        inspector, half = api.Inspector(admin), self.direct_flavor(HALF)
        for name, amount in (dict.fromkeys(USUAL, -1) | {'class:VGPU': -1}).items():
            self.enterContext(keystone.limit(name, amount))
        self.enterContext(keystone.limit('class:VGPU', 1, self.arq_owner.project_id))
        self.addCleanup(self.delete_limits_of_sizes, admin.identity)
        self.cloud.boot(half).delete()

        for each in inspector.adopt().limits:
            self.run_as_admin(each.command)

        self.assertEqual((), inspector.adopt().limits)
        self.assertIn(HALF, str(self.assertRefused(403, self.cloud.boot, half)))
        vgpu = self.direct_flavor('VGPU', specs={f'trait:{SMALL}': 'required'})
        self.assertHas(self.cloud.boot(vgpu), host)
        self.assertRefused(403, self.cloud.boot, vgpu)

    def delete_limits_of_sizes(self, identity):
        for kind in 'limits', 'registered_limits':
            for each in identity.get(f'/{kind}').json()[kind]:
                if each['resource_name'].startswith('class:CUSTOM_'):
                    identity.delete(f'/{kind}/{each["id"]}')

    def test_only_the_admins_project_sees_a_private_flavor(self):
        self.add_pool()
        users = self.backend.keystone.users
        admin, tenant = (
            connection.Connection(session=users[name].session).compute
            for name in ('admin', 'tenant')
        )

        self.run_as_admin('accel-lifecycle flavors --create --private')

        made = [f for f in admin.flavors(is_public=None) if f.name.endswith('-private')]
        self.assertNotEqual([], made)
        for flavor in made:
            self.addCleanup(admin.delete_flavor, flavor)
            self.assertEqual(
                [users['admin'].project_id],
                [each['tenant_id'] for each in admin.get_flavor_access(flavor)],
            )
            self.assertEqual(404, tenant.get(f'/flavors/{flavor.id}').status_code)
