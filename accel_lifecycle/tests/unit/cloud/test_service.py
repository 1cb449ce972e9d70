import json
from unittest import mock

import testscenarios
import testtools

from accel_lifecycle.cloud import service


class RefusalTest(testscenarios.WithScenarios, testtools.TestCase):
    scenarios = tuple(
        (name, {'text': body if isinstance(body, str) else json.dumps(body)})
        for name, body in {
            'placement': {'errors': [{'status': 403, 'detail': 'Not\n\n allowed. '}]},
            'nova': {'forbidden': {'code': 403, 'message': 'Not allowed.'}},
            'keystone': {'error': {'code': 403, 'message': 'Not allowed'}},
            'cyborg': {'error_message': '{"faultstring": "Not allowed"}'},
            'cyborg_plain': {'error_message': 'Not allowed'},
            'proxy': 'Not allowed\n',
        }.items()
    )

    def test_the_error_has_the_services_sentence_and_none_of_its_json(self):
        proxy = mock.Mock()
        proxy.request.return_value = mock.Mock(
            status_code=403, text=self.text, json=lambda: json.loads(self.text)
        )
        api = service.Service('It', lambda: proxy, 1)

        error = self.assertRaises(service.Refused, api.request, 'GET', '/')

        self.assertIn('GET / with 403: Not allowed. Check the credentials', str(error))
