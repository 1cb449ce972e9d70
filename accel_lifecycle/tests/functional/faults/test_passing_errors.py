"""An error that passes fails nothing, and only a service's own answer counts."""

import contextlib
import errno

import testscenarios
import webob

from accel_lifecycle.sim import hardware
from accel_lifecycle.tests.functional import kinds

HTML = '<html><h1>Back soon</h1></html>'
PAGES = {
    'html_404': {'status': 404, 'text': HTML},
    'html_200': {'status': 200, 'text': HTML},
    'empty_200': {'status': 200},
    'json_404': {'status': 404, 'json': {'message': 'no route matched'}},
    'json_200': {'status': 200, 'json': {'maintenance': True}},
}


class PassingErrorTest(kinds.TestCase):
    kind = kinds.MOVABLE_FPGA

    def test_a_move_outlasts_several_failures_of_each_call_to_cyborg(self):
        hosts = self.add_host(), self.add_host()
        server = self.cloud.boot(self.flavor(), hosts[0])
        calls = ('^GET /v2/device_prof', '^POST', '^PATCH', '^GET /v2/accel', '^DELETE')
        for number, call in enumerate(calls, 1):
            rule = self.cloud.cyborg.tap.fail(call, times=3)

            server.migrate()
            server.confirm()

            self.assertEqual(3, rule.hits)
            self.assertHas(server, hosts[number % 2])
            self.assertTidy()

    def test_a_boot_outlasts_one_failure_of_the_card_or_of_the_bind(self):
        host = self.add_host(kinds.MOVABLE_VGPU)
        flavor = self.flavor(kinds.MOVABLE_VGPU)
        for fail in (
            lambda: host.machine.fail_writes('create', errno.EIO, times=1),
            lambda: host.libvirt.tap.fail('^nodeDeviceDefineXML'),
            lambda: self.cloud.cyborg.binds.fail(),
        ):
            fault = fail()

            self.assertHas(self.cloud.boot(flavor), host)

            self.assertEqual(1, fault.hits)
            self.assertTidy()

    def test_another_try_keeps_what_a_revert_needs(self):
        card = hardware.a10('0000:41:00.0', vfs=4)
        host = self.cloud.add_host(card, nova_vgpus={'nvidia-596': []})
        flavor = self.flavor(kinds.NOVA)
        server = self.cloud.boot(flavor)
        had = self.devices(server)
        fault = host.machine.fail_writes('create', errno.EIO, times=1)

        server.resize(self.flavor(kinds.NOVA))

        self.assertEqual(1, fault.hits)
        self.assertIn(had[0], host.machine.mdevs())

    def test_novas_vgpu_is_reverted_to_without_placement(self):
        source, other = self.add_host(kinds.NOVA), self.add_host(kinds.NOVA)
        server = self.cloud.boot(self.flavor(kinds.NOVA), source)
        had = self.devices(server)
        server.migrate(other)
        tap = self.cloud.placement.tap
        tap.after(
            '^POST /allocations', lambda: tap.fail('^GET /allocations/', times=None)
        )

        server.revert()

        self.assertEqual(had, self.assertHas(server, source))

    def test_an_evacuation_needs_no_placement_once_nova_has_asked_it(self):
        source, other = (
            self.cloud.add_host(
                hardware.gpu('0000:17:00.0', '2bb5'),
                device_spec=[kinds.BUNDLE_SPEC],
                drivers=(),
                nova_conf=kinds.HASTY,
            )
            for _ in range(2)
        )
        flavor = self.cloud.create_flavor({'resources:PGPU': '1'})
        server = self.cloud.boot(flavor, source)
        source.power_off()
        spawn = other.driver.spawn

        def spawn_in_an_outage(*args, **kwargs):
            with self.cloud.placement.take_down():
                spawn(*args, **kwargs)

        self.patch(other.driver, 'spawn', spawn_in_an_outage)

        server.evacuate(other)

        self.assertEqual(['0000:17:00.0'], server.guest().functions)


class ProxyTest(testscenarios.WithScenarios, kinds.TestCase):
    kind = kinds.MOVABLE_FPGA
    scenarios = tuple((name, {'page': page}) for name, page in PAGES.items())

    @contextlib.contextmanager
    def behind_a_proxy(self, api):
        app, api.app = api.app, webob.Response(**self.page)
        try:
            yield
        finally:
            api.app = app

    def test_one_page_in_a_boot_fails_nothing(self):
        host, flavor, cyborg = self.add_host(), self.flavor(), self.cloud.cyborg
        app = cyborg.app

        def once(environ, start_response):
            cyborg.app = app
            return webob.Response(**self.page)(environ, start_response)

        rule = cyborg.tap.before('^PATCH', lambda: setattr(cyborg, 'app', once))

        self.assertHas(self.cloud.boot(flavor), host)

        self.assertEqual(1, rule.hits)
        self.assertTidy()

    def test_a_page_in_place_of_cyborg_is_an_outage(self):
        host = self.add_host()
        server = self.cloud.boot(self.flavor())
        server.stop()

        with self.behind_a_proxy(self.cloud.cyborg):
            server.start()
            self.assertTrue(server.guest().running)
            server.delete()
        self.assertEqual((1, 1, 0), self.inventory(host, kinds.FPGA))
        self.repair()

        self.assertTidy()
        self.assertEqual((1, 0, 0), self.inventory(host, kinds.FPGA))
