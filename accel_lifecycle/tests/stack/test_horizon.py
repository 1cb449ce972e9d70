"""The admin's panel in real Horizon, with real tokens and policies."""

import types

from accel_lifecycle.sim.demo import horizon
from accel_lifecycle.tests import browsing
from accel_lifecycle.tests.functional.kinds import T4
from accel_lifecycle.tests.stack import base


class LongPanelTest(base.TestCase):
    def test_an_admin_a_reader_and_a_token_that_has_ended(self):
        keystone, card = self.backend.keystone, f'{self.first.name}_{T4}'
        self.cloud.boot(self.flavor(), self.first, 'mine')
        site = types.SimpleNamespace(
            folder=self.cloud.folder,
            useFixture=self.useFixture,
            _catalog={'identity': keystone.url},
        )
        url = self.enterContext(horizon.running(site, lambda: None))
        paths = '', 'capacity/', 'findings/', f'drain/{self.first.name}/{card}/'

        def log_in(user):
            return browsing.log_in(url, user.name, user.credentials['password'])

        admin = self.add_user('admin', 'admin')
        session = log_in(admin)
        pages = [session.get(url + path) for path in paths]
        self.assertEqual([url + path for path in paths], [each.url for each in pages])
        self.assertNotIn('accel-warning', ''.join(each.text for each in pages))
        self.assertRegex(pages[0].text, r'<bdi>mine</bdi>(?s:.*)<bdi>tenant</bdi>')

        reader = log_in(self.add_user('admin', 'reader'))
        for path in paths:
            page = reader.get(url + path)
            self.assertIn('not authorized', page.text)
            self.assertNotIn('>mine<', page.text)
        form = {
            'cards': T4,
            'reason': 'x',
            'csrfmiddlewaretoken': reader.cookies['csrftoken'],
        }
        self.assertIn('not authorized', reader.post(url + paths[-1], form).text)
        self.assertNotIn('drained</span>', session.get(url).text)

        # Horizon knows when a token expires, but not that one has been revoked.
        sessions = [log_in(admin) for _ in paths]
        keystone.disable(admin)
        for session, path in zip(sessions, paths, strict=True):
            self.assertIn('/auth/login/', session.get(url + path).url)
        with keystone.tokens_that_last(20):
            session = log_in(self.add_user('admin', 'admin'))
            self.assertEqual(url, session.get(url).url)
        self.wait_until(lambda: '/auth/login/' in session.get(url).url)
