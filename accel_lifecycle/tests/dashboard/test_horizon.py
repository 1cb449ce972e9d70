"""The panel in real Horizon and Chromium, on the simulated cloud.

With ``ACCEL_LIFECYCLE_SCREENSHOTS=FOLDER``, the pages are kept there as pictures.
"""

import atexit
import contextlib
import functools
import os
import shutil

from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support import expected_conditions, wait
from testtools import content

from accel_lifecycle.model.provider import direct_provider_uuid
from accel_lifecycle.sim.demo import horizon
from accel_lifecycle.tests import partitioned
from accel_lifecycle.tests.functional import base, care, kinds, pools
from accel_lifecycle.tests.functional.kinds import HALF, OTHER_T4, SMALL, T4

HOSTILE = '<img src=x onerror=alert(1)> {{7*7}} \\ "it\'s"'
# Horizon's own escaping would change this one.
REASON = f'{HOSTILE} {{$7*7$}}'


@functools.cache
def _start():
    stack = contextlib.ExitStack()
    url = stack.enter_context(horizon.running(base._shared_cloud(), lambda: None))
    atexit.register(stack.close)
    options = webdriver.ChromeOptions()
    for flag in (
        '--headless=new',
        '--no-sandbox',
        '--window-size=1440,900',
        '--no-proxy-server',
        '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
    ):
        options.add_argument(flag)
    service = webdriver.ChromeService(shutil.which('chromedriver'))
    return url, stack.enter_context(webdriver.Chrome(options, service))


class PanelTest(care.TestCase):
    kind = kinds.DIRECT_VGPU

    def setUp(self):
        super().setUp()
        self.url, self.browser = _start()
        self.addOnException(self.attach_horizons_log)

    def attach_horizons_log(self, exc_info):
        log = (self.cloud.folder / 'horizon/log').read_text()
        self.addDetail('horizon', content.text_content(log[-6000:]))

    def log_in(self, user='admin'):
        self.browser.delete_all_cookies()
        self.browser.get(self.url)
        self.find('#id_username').send_keys(user)
        self.find('#id_password').send_keys('simulated')
        self.follow(self.find('#loginBtn'))

    def find(self, selector):
        shown = expected_conditions.visibility_of_element_located(
            (By.CSS_SELECTOR, selector)
        )
        return wait.WebDriverWait(self.browser, 30).until(shown)

    def follow(self, element):
        self.browser.execute_script('window.isOld = true')
        element.click()
        is_new = 'return !window.isOld && document.readyState == "complete"'
        wait.WebDriverWait(self.browser, 120).until(lambda b: b.execute_script(is_new))

    def follow_link(self, words):
        self.follow(self.browser.find_element(By.PARTIAL_LINK_TEXT, words))

    def rows(self):
        found = self.browser.find_elements(By.CSS_SELECTOR, '.accel tbody tr')
        return [' '.join(row.text.split()) for row in found]

    def search(self, by, text):
        self.find('.accel .table_search .dropdown-toggle').click()
        self.find(f'.accel .table_search a[data-select-value={by}]').click()
        (field := self.find('.accel input[name$=__q]')).clear()
        field.send_keys(text)
        self.follow(self.find('.accel .table_search button[type=submit]'))

    def open_form(self, action):
        """Return its words. The link may be in the row's menu."""
        link = self.browser.find_element(By.CSS_SELECTOR, f'a[id$=action_{action}]')
        self.browser.execute_script('arguments[0].click()', link)
        return self.find('.modal.in .modal-body .accel').text

    def submit(self, *cards):
        """Return what the next page says of it."""
        for card in cards:
            self.find(f'.modal input[value="{card}"]').click()
        self.follow(self.find('.modal-footer input[type=submit]'))
        return self.find('.messages').text

    def warnings(self):
        return [
            e.text for e in self.browser.find_elements(By.CLASS_NAME, 'accel-warning')
        ]

    def keep_picture(self, name):
        if folder := os.environ.get('ACCEL_LIFECYCLE_SCREENSHOTS'):
            self.browser.save_screenshot(f'{folder}/{name}.png')

    def test_cards_capacity_and_findings(self):
        first, mig = self.add_two_cards(), self.add_partitioned_host(partitioned.MIG)
        bundle = self.add_bundle()
        # First, or the scheduler could choose either card.
        self.inspector().drain('compute1', OTHER_T4, reason='new firmware')
        for name, size, host in (
            ('render', SMALL, first),
            ('notebook', SMALL, first),
            ('training', partitioned.MIG.sizes[2], mig),
            ('inference', partitioned.MIG.sizes[0], mig),
            ('simulation', 'PGPU', bundle),
        ):
            self.cloud.boot(self.direct_flavor(size), host, name)
        bundle.machine.kill(
            kinds.T4 if not bundle.machine.is_held(kinds.T4) else OTHER_T4
        )
        self.repair()

        self.log_in()
        self.keep_picture('cards')
        busy, drained, cut, faulty = self.rows()
        self.assertRegex(
            busy,
            r'NVIDIA T4 A B 2 used, 2 free 2 . GRID_T4_4C A notebook \(tenant\)'
            '.* B render .* In service',
        )
        self.assertRegex(drained, 'x x x x .* drained new firmware')
        self.assertIn('B training', cut)
        self.assertRegex(faulty, r'Bundle of 3 .*A x .*\.0 A simulation.*config space')
        for by, text, expected in (
            ('condition', 'faulty', faulty),
            ('address', pools.CARDS[2], faulty),
            ('server', 'train', cut),
            ('size', 'GRID T4-4C', busy),
        ):
            self.search(by, text)
            self.assertEqual([expected], self.rows())

        self.follow_link('Findings')
        self.keep_picture('findings')
        (finding,) = self.rows()
        self.assertRegex(finding, '^faulty-card compute3 .*reboot its host')
        self.search('code', 'orphan')
        self.assertEqual(['No items to display.'], self.rows())

        self.follow_link('Capacity')
        self.keep_picture('capacity')
        self.assertIn(
            f'nova size grid-t4-4c NVIDIA T4 {SMALL} nova 2 Yes Hosts', self.rows()
        )
        self.follow(self.find('.accel a[href*="name=grid-t4-4c"]'))
        self.assertEqual(['compute1 nova NVIDIA T4 2'], self.rows())
        self.follow_link('compute1')
        self.assertEqual([busy, drained], self.rows())

        self.inspector().drain('compute2', reason='fan')
        self.search('host', 'compute2')
        self.keep_picture('drained-pool')
        self.assertRegex(*self.rows(), 'A B x 2 used, 0 free - A')

    def test_drain_and_undrain(self):
        host = self.add_host()
        self.log_in()

        self.assertIn(f'card {T4} on compute1', self.open_form('drain'))
        self.find('.modal-footer .cancel')
        self.find('#id_reason').send_keys('é' * 51)
        self.find('.modal-footer input[type=submit]').click()
        self.assertIn('102 bytes', self.find('.modal .alert-danger').text)
        self.find('#id_reason').clear()
        self.find('#id_reason').send_keys(REASON)
        self.submit()

        self.assertIn(REASON, self.rows()[0])
        self.assertEqual([], self.fill(self.flavor()))
        self.assertIn(REASON, self.open_form('undrain'))
        self.assertIn(f"'{REASON}' has ended", self.submit())
        self.assertIn('In service', self.rows()[0])
        self.assertHas(self.cloud.boot(self.flavor()), host)

        self.open_form('drain')
        self.inspector().drain('compute1', reason='first')
        self.find('#id_reason').send_keys('second')
        self.assertIn('drained already', self.submit())
        self.assertIn('drained first', self.rows()[0])

    def test_the_cards_of_a_bundle_are_chosen(self):
        host, (first, second, third) = self.add_bundle(), pools.CARDS
        self.inspector().drain('compute1', third, reason='bad {$ riser')
        host.machine.kill(first)
        self.repair()
        self.log_in()

        self.assertNotIn(third, self.open_form('drain'))
        self.find('#id_reason').send_keys('firmware')
        self.keep_picture('drain')
        self.submit(second)
        said = self.open_form('undrain')
        self.assertIn(f'{second}: firmware\n{third}: bad {{$ riser', said)
        self.submit(second)
        self.open_form('retry')
        said = self.submit(first)

        self.assertRegex(said, '^[^!]*Info:.*is faulty')
        self.repair()
        self.assertEqual(
            ['faulty', '', 'drained'],
            [each.condition for each in self.cards(host)[first].members],
        )

    def test_a_tenants_name_stays_text(self):
        host = self.add_host()
        self.cloud.boot(self.direct_flavor(HALF), name=HOSTILE)
        self.cloud.create_flavor({f'resources:{HALF}': '1'}, 'half')
        host.machine.kill(T4)
        self.repair()
        self.log_in()

        self.assertIn(HOSTILE, self.rows()[0])
        self.follow_link('Findings')
        self.assertIn(HOSTILE, self.rows()[0])

    def test_only_an_admin_gets_in(self):
        host = self.add_host()
        self.log_in('tenant')

        for path in (
            '',
            'capacity/',
            'findings/',
            f'drain/compute1/compute1_accel_{T4}/',
            f'undrain/compute1/compute1_accel_{T4}/',
        ):
            self.browser.get(self.url + path)
            self.assertIn('not authorized', self.find('body').text)
        self.assertEqual({}, self.conditions(host))

    def test_a_service_that_is_down_gives_a_message(self):
        self.add_two_cards()
        self.inspector().drain('compute1', OTHER_T4, reason='x')
        self.cloud.boot(self.flavor(), name='mine')
        self.log_in()

        with self.cloud.placement.tap.fail('/allocations', times=None):
            self.browser.refresh()
            self.keep_picture('no-allocations')
            busy, drained, unlocated = self.rows()
            self.assertRegex(busy, r'\? 1 used, 3 free .* Unknown')
            self.assertIn('drained x', drained)
            self.assertRegex(unlocated, 'Unknown .* mine')
        with self.cloud.nova.take_down():
            self.browser.refresh()
            self.assertRegex(self.rows()[0], '^compute1 unknown .*1 used, 3 free')
            self.assertRegex(*self.warnings(), '^Not checked: Nova')
        with self.cloud.placement.take_down():
            self.browser.refresh()
            self.keep_picture('no-placement')
            self.assertRegex(*self.rows(), '^compute1 Unknown .* mine')
            self.assertRegex(*self.warnings(), 'Placement did not answer')
            for tab in 'Capacity', 'Findings':
                self.follow_link(tab)
                self.assertEqual(['Unknown. See the warning above.'], self.rows())

    def test_a_page_of_500_hosts_asks_only_about_its_own(self):
        placement = self.cloud.placement
        for number in range(500):
            root = placement.request(
                'POST', '/resource_providers', {'name': f'host{number:03}'}
            )
            memory = {'inventories': {'MEMORY_MB': {'total': 1}}}
            if number < 20:
                url = f'/resource_providers/{root["uuid"]}/inventories'
                placement.request(
                    'PUT', url, memory | {'resource_provider_generation': 0}
                )
            name = f'{root["name"]}_accel_{T4}'
            body = {
                'name': name,
                'uuid': direct_provider_uuid(name),
                'parent_provider_uuid': root['uuid'],
            }
            placement.request('POST', '/resource_providers', body)
        self.log_in()
        placement.tap.forget_calls()

        self.follow_link('Next')

        self.assertEqual(
            [f'host{n:03}' for n in range(10, 20)],
            [row.split()[0] for row in self.rows()],
        )
        self.assertLess(len(placement.tap.calls()), 30)
        self.assertEqual([], self.cloud.nova.tap.calls('os-hypervisors/detail'))
        self.search('host', 't499')
        self.assertEqual(['host499'], [row.split()[0] for row in self.rows()])
