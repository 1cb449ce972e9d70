"""The tenants' panel: its rows in this process, and its page in real Horizon."""

import contextlib
import datetime
import json
import os
import re
import types
from unittest import mock
from urllib import parse

from django import conf
from django.core.cache import cache
from oslo_limit import fixture as limit_fixture
from selenium.webdriver.common.by import By
from selenium.webdriver.support import wait
from testtools import content

from accel_lifecycle.dashboard.tenant import overview, project, room
from accel_lifecycle.sim import cloud, hardware
from accel_lifecycle.sim._runtime import keystone
from accel_lifecycle.sim.cloud import operator
from accel_lifecycle.tests.dashboard import test_horizon
from accel_lifecycle.tests.functional import care, kinds
from accel_lifecycle.tests.functional.kinds import HALF, SMALL, WHOLE

X = '\N{MULTIPLICATION SIGN}'
A100 = {'vendor_id': '10de', 'product_id': '20b5'}
ALIAS = json.dumps({'name': 'a100', 'device_type': 'type-PCI', **A100})
NO_ROOM, OVER = 'No, there is no room', "No, over the project's limit: "


class TestCase(care.TestCase):
    kind = kinds.DIRECT_VGPU

    def sell(self, name, size, amount=1):
        return self.cloud.create_flavor({f'resources:{size}': str(amount)}, name)

    def sell_every_kind(self):
        """Boot a server with each kind of flavor, named as that. Fill the FPGA."""
        self.cloud.nova.override('pci', alias=[ALIAS])
        self.add_host(kinds.DIRECT_VGPU)
        self.add_host(kinds.MOVABLE_VGPU)
        self.add_host(kinds.CYBORG_FPGA)
        self.cloud.add_host(
            hardware.t4(kinds.T4),
            hardware.gpu(kinds.OTHER_T4, '20b5', driver='vfio-pci'),
            stock=True,
            nova_vgpus={kinds.TYPE: [kinds.T4]},
            nova_conf={'pci': {'device_spec': json.dumps(A100), 'alias': ALIAS}},
        )
        self.repair()
        movable = kinds.movable_specs(self.profile(kinds.VGPU_GROUP), kinds.VGPU_GROUP)
        for name, specs in {
            'direct': {f'resources:{SMALL}': '1'},
            'movable': movable,
            'cyborg': {'accel:device_profile': self.profile(kinds.FPGA_GROUP)},
            'nova': {'resources:VGPU': '1'},
            'alias': {'pci_passthrough:alias': 'a100:1'},
            'plain': {},
        }.items():
            self.cloud.boot(self.cloud.create_flavor(specs, name), name=name)

    def with_limits(self, *limits):
        """Have Keystone list these limits, to whomever asks."""
        listing = keystone.Keystone._listing

        def answer(self, request):
            is_meant = request.path == '/v3/limits'
            return {'limits': limits} if is_meant else listing(self, request)

        self.enterContext(mock.patch.object(keystone.Keystone, '_listing', answer))


class RowsTest(TestCase):
    def setUp(self):
        super().setUp()
        if not conf.settings.configured:
            conf.settings.configure(USE_I18N=False)
        ours = {
            'OPENSTACK_SSL_NO_VERIFY': False,
            'OPENSTACK_SSL_CACERT': None,
            'OPENSTACK_ENDPOINT_TYPE': 'publicURL',
            'ACCEL_LIFECYCLE_CLOUD': 'sim-admin',
        }
        self.enterContext(mock.patch.multiple(conf.settings, create=True, **ours))
        clouds = operator.write_clouds_yaml(self.cloud)
        self.enterContext(
            mock.patch.dict(os.environ, OS_CLIENT_CONFIG_FILE=str(clouds))
        )
        # Only the test of the timeout is to depend on how busy the machine is.
        for module in project, room:
            self.enterContext(mock.patch.object(module, 'TIMEOUT', 300))
        cache.clear()

    def look(self, user=cloud.TENANT):
        """Read the page's rows as the view does, and keep them by their names."""
        body = {'identity': {'methods': [], 'token': {'id': user.token}}}
        login = keystone.Keystone(self.cloud._catalog, {})._log_in(body)
        expires = datetime.datetime.now(datetime.UTC) + datetime.timedelta(1)
        wait_for_room = room.start('RegionOne')
        login = types.SimpleNamespace(
            project_id=user.project_id,
            roles=[],
            services_region='RegionOne',
            service_catalog=login.json['token']['catalog'],
            token=types.SimpleNamespace(id=user.token, expires=expires),
        )
        found = project.read(types.SimpleNamespace(user=login))
        page = overview.Overview(found)
        return types.SimpleNamespace(
            gaps=page.gaps(),
            servers={row.name: row.accelerators for row in page.servers()},
            limits={row.name: (row.used, row.limit) for row in page.limits()},
            flavors={row.name: row.verdict for row in page.flavors(wait_for_room())},
        )

    def add_aggregate(self, host, **metadata):
        nova, body = self.cloud.nova, {'aggregate': {'name': host}}
        made = nova.request('POST', '/v2.1/os-aggregates', body)['aggregate']
        path = f'/v2.1/os-aggregates/{made["id"]}/action'
        nova.request('POST', path, {'set_metadata': {'metadata': metadata}})
        nova.request('POST', path, {'add_host': {'host': host}})

    def test_every_kind_of_flavor_for_a_member_and_a_reader(self):
        self.sell_every_kind()
        self.cloud.boot('direct', name='asleep').shelve()
        self.cloud.boot('direct', name='theirs', user=cloud.ADMIN)
        self.sell('half', HALF)
        self.sell('licence', 'CUSTOM_LICENCE')
        self.cloud.limits['class:CUSTOM_LICENCE'] = 5
        self.sell('none', 'PGPU')
        metal = {'resources:CUSTOM_GOLD': '1', 'resources:VCPU': '0'}
        self.cloud.create_flavor(metal, 'metal')
        self.cloud.nova.override('api', max_limit=4)

        page = self.look()

        self.assertEqual(page, self.look(keystone.READER))
        self.assertEqual([], page.gaps)
        self.assertEqual(
            {
                'alias': f'1 {X} a100 (PCI device)',
                'asleep': f'None now. It asks for 1 {X} GRID T4-4C vGPU.',
                'cyborg': f'1 {X} INSPUR FPGA',
                'direct': f'1 {X} GRID T4-4C vGPU',
                'movable': f'1 {X} GRID T4-4C vGPU',
                'nova': f'1 {X} vGPU',
            },
            page.servers,
        )
        self.assertEqual(
            {
                'a100 (PCI device)': (1, -1),
                'FPGA': (1, -1),
                'GRID T4-4C vGPU': (1, -1),
                'LICENCE (custom resource)': (0, 5),
                'vGPU': (2, -1),
            },
            page.limits,
        )
        self.assertEqual(
            dict.fromkeys(['direct', 'movable', 'nova'], 'Yes')
            | dict.fromkeys(['cyborg', 'half', 'none'], NO_ROOM)
            | dict.fromkeys(['alias', 'licence'], 'Not known'),
            page.flavors,
        )
        for flavor in 'cyborg', 'half', 'direct', 'movable', 'nova':
            has_started = self.try_to_boot(flavor) is not None
            self.assertEqual(page.flavors[flavor] == 'Yes', has_started, flavor)

    def test_unified_limits_refuse_what_nova_refuses(self):
        self.add_two_cards()
        self.cloud.boot(self.sell('small', SMALL))
        self.sell('half', HALF)
        self.cloud.limits |= {'servers': 10, f'class:{SMALL}': 3, f'class:{HALF}': 2}
        own = cloud.TENANT.project_id
        self.with_limits(
            *(
                {
                    'project_id': owner,
                    'region_id': region,
                    'resource_name': f'class:{size}',
                    'resource_limit': limit,
                }
                for owner, region, size, limit in (
                    (own, 'RegionOne', SMALL, 1),
                    (own, None, HALF, 0),
                    ('another', 'RegionOne', HALF, 77),
                )
            )
        )
        self.useFixture(
            limit_fixture.LimitFixture(self.cloud.limits, {own: {f'class:{SMALL}': 1}})
        )
        self.cloud.nova.override('oslo_limit', endpoint_id='ENDPOINT_ID')
        self.cloud.nova.override('quota', driver='nova.quota.UnifiedLimitsDriver')

        page = self.look(keystone.READER)

        self.assertEqual(
            {
                'GRID T4-4C vGPU': (1, 1),
                'GRID T4-8Q vGPU': (0, 2),
                'Instances': (1, 10),
                'VCPUs': (1, -1),
                'RAM (MB)': (512, -1),
            },
            page.limits,
        )
        self.assertEqual(
            {'small': f'{OVER}GRID T4-4C vGPU', 'half': 'Yes'}, page.flavors
        )
        self.assertIn(SMALL, str(self.assertRefused(403, self.cloud.boot, 'small')))

    def test_the_legacy_quota_refuses_what_nova_refuses(self):
        self.add_host()
        self.cloud.nova.override('quota', driver='nova.quota.DbQuotaDriver', cores=2)
        self.cloud.boot(self.sell('small', SMALL))
        self.assertEqual({'small': 'Yes'}, self.look().flavors)
        self.cloud.boot('small')

        page = self.look(keystone.READER)

        self.assertEqual((2, -1), page.limits['GRID T4-4C vGPU'])
        self.assertEqual((2, 2), page.limits['VCPUs'])
        self.assertEqual({'small': f'{OVER}VCPUs'}, page.flavors)
        self.assertRefused(403, self.cloud.boot, 'small')

    def test_room_is_asked_once_and_the_cache_has_only_zones(self):
        self.add_host(), self.add_host()
        self.add_aggregate('compute2', availability_zone='east')
        self.cloud.boot(self.sell('whole', WHOLE), self.cloud.hosts['compute1'])

        self.assertEqual({'whole': 'Yes, in east'}, self.look().flavors)
        self.cloud.placement.tap.forget_calls()
        self.sell('new', SMALL)
        self.assertEqual(
            {'whole': 'Yes, in east', 'new': 'Not known'}, self.look().flavors
        )

        self.assertEqual([], self.cloud.placement.tap.calls('resource_providers'))
        self.assertEqual({'whole': {'east'}}, room.start('RegionOne')())

    def test_room_that_an_aggregate_may_forbid_is_not_promised(self):
        first, _ = self.add_host(), self.add_host()
        self.add_aggregate('compute1', tier='silver, bronze')
        self.add_aggregate('compute2', filter_tenant_id2='another')
        self.cloud.boot(self.sell('small', SMALL), first)
        self.sell('whole', WHOLE)
        for tier in 'gold', 'bronze':
            specs = {'aggregate_instance_extra_specs:tier': tier}
            self.cloud.create_flavor({f'resources:{SMALL}': '1', **specs}, tier)

        self.assertEqual(
            dict.fromkeys(['small', 'bronze'], 'Yes')
            | dict.fromkeys(['whole', 'gold'], 'Not known'),
            self.look().flavors,
        )

    def test_room_on_a_host_that_may_be_down_is_not_promised(self):
        self.add_host().take_down()
        self.sell('small', SMALL)

        with self.cloud.nova.tap.fail('os-hypervisors|os-services', times=2):
            self.assertEqual({'small': 'Not known'}, self.look().flavors)

    def test_without_credentials_nobody_else_logs_in(self):
        self.add_host()
        self.cloud.boot(self.sell('small', SMALL), name='first')
        del conf.settings.ACCEL_LIFECYCLE_CLOUD
        self.addCleanup(setattr, conf.settings, 'ACCEL_LIFECYCLE_CLOUD', None)

        with mock.patch('openstack.connect') as connect:
            page = self.look()

        connect.assert_not_called()
        self.assertEqual(([], ['first']), (page.gaps, [*page.servers]))

    def test_a_service_that_is_down_or_hangs_costs_only_its_own_part(self):
        self.add_host()
        self.add_host(kinds.CYBORG_FPGA)
        self.cloud.boot(self.sell('small', SMALL), name='first')
        self.cloud.boot(fpga := self.flavor(kinds.CYBORG_FPGA), name='second')
        sound = self.look()

        def without(outage):
            cache.clear()
            with outage:
                return self.look()

        page = without(self.cloud.cyborg.take_down())
        self.assertEqual(['limits'], page.gaps)
        self.assertEqual(f'1 {X} device profile profile1', page.servers['second'])
        self.assertEqual({'small': 'Yes', fpga: 'Not known'}, page.flavors)

        page = without(self.cloud.nova.take_down())
        self.assertEqual(['servers', 'flavors', 'limits'], page.gaps)

        with mock.patch.object(conf.settings, 'ACCEL_LIFECYCLE_CLOUD', 'sim-tenant'):
            page = without(contextlib.nullcontext())
        self.assertEqual({'Not known'}, {*page.flavors.values()})

        project.TIMEOUT = room.TIMEOUT = 8
        page = without(self.cloud.placement.tap.pause(times=None))
        self.assertEqual((sound.servers, sound.limits), (page.servers, page.limits))
        self.assertEqual({'Not known'}, {*page.flavors.values()})


class PageTest(TestCase):
    def setUp(self):
        super().setUp()
        url, self.browser = test_horizon._start()
        self.root = parse.urljoin(url, '/')
        self.addOnException(self.attach_horizons_log)

    def attach_horizons_log(self, exc_info):
        log = (self.cloud.folder / 'horizon/log').read_text()
        self.addDetail('horizon', content.text_content(log[-6000:]))

    def until(self, condition):
        wait.WebDriverWait(self.browser, 100, 2).until(lambda _: condition())

    def text(self, selector):
        found = self.browser.find_elements(By.CSS_SELECTOR, selector)
        return ' '.join(' '.join(each.text for each in found).split())

    def log_in(self, user):
        self.browser.delete_all_cookies()
        self.browser.get(self.root)
        self.browser.find_element(By.ID, 'id_username').send_keys(user)
        self.browser.find_element(By.ID, 'id_password').send_keys('simulated\n')
        self.until(lambda: self.text('#accelerators'))

    def keep_picture(self, name):
        if folder := os.environ.get('ACCEL_LIFECYCLE_SCREENSHOTS'):
            self.browser.save_screenshot(f'{folder}/{name}.png')

    def assertTellsNoSecret(self):
        secrets = (
            'compute[0-9]|0000:|theirs|Traceback|HTTP [0-9]|resource_providers|'
            f'{cloud.ADMIN.project_id}|token-of'
        )
        self.assertEqual([], re.findall(secrets, self.browser.page_source))

    def test_a_tenant_lands_on_it_and_follows_a_link_to_a_server(self):
        self.cloud.nova.override('quota', driver='nova.quota.DbQuotaDriver')
        self.sell_every_kind()
        self.cloud.boot('direct', name='theirs', user=cloud.ADMIN)
        self.cloud.boot('direct', name=test_horizon.HOSTILE)
        self.sell('latest', WHOLE)
        self.cloud.limits |= {'class:VGPU': 4, f'class:{SMALL}': 2}

        self.log_in('reader')
        # An earlier test may have left its own cloud's room in the cache.
        self.until(
            lambda: (
                NO_ROOM in self.text('#flavors__row__latest') or self.browser.refresh()
            )
        )

        self.keep_picture('tenant')
        self.assertIn(f'{test_horizon.HOSTILE} 1 {X} GRID T4-4C', self.text('#servers'))
        self.assertIn('GRID T4-4C vGPU 2 2', self.text('#limits'))
        self.assertRegex(self.text('#flavors'), f'direct .*{OVER}GRID.* movable .* Yes')
        self.assertTellsNoSecret()

        self.log_in('tenant')
        self.browser.find_element(By.LINK_TEXT, 'movable').click()
        self.until(lambda: 'instances/' in self.browser.current_url)
        self.keep_picture('server')
        self.assertIn('Flavor Name movable', self.text('.detail'))

        with self.cloud.nova.tap.fail('', 'compute1 has failed', times=None):
            self.browser.get(f'{self.root}project/accelerators/')
        self.keep_picture('tenant-outage')
        self.assertIn('The instances could not be read', self.text('#accelerators'))
        self.assertTellsNoSecret()

        def refuse(self, environ, start_response):
            start_response('401 Unauthorized', [])
            return []

        with mock.patch.object(keystone.AuthToken, '__call__', refuse):
            self.browser.refresh()
        self.assertIn('Your login has expired', self.text('#logout_reason'))
