"""A cloud in dictionaries, for sizes and faults that the simulated one cannot have."""

import collections
import json
import re
import threading
import types
from unittest import mock
import uuid

LONG_AGO = '2020-01-01T00:00:00'
PAGE = 1000


def _uuid(name):
    return str(uuid.uuid3(uuid.NAMESPACE_DNS, name))


class Cloud:
    """Each host has two of Cyborg's cards. This is also the SDK's connection."""

    def __init__(self, hosts=1, servers_per_host=0, roles=('admin', 'service')):
        self.providers, self.hypervisors, self.migrations = [], [], []
        self.servers, self.arqs = {}, {}
        self.allocations = collections.defaultdict(dict)
        #: Servers that the listing leaves out, as it does those of a failed cell.
        self.unlisted = set()
        #: Answers that replace the usual ones: (status, body) by pattern.
        self.overrides = {}
        self.calls = []
        self.busiest = self._busy = 0
        self._lock = threading.Lock()

        self.session = mock.Mock()
        self.session.get_token.return_value = 'token'
        if roles is None:
            self.session.auth = object()
        else:
            self.session.auth.get_access.return_value.role_names = list(roles)
        self.config = mock.Mock()
        self.endpoint_for = lambda service_type: 'endpoint'
        proxy = types.SimpleNamespace(request=self._request)
        self.compute = self.placement = self.accelerator = self.identity = proxy

        for number in range(hosts):
            self._add_host(f'host{number}')
            for each in range(servers_per_host):
                self.add_server(f'host{number}', f's{number}-{each}', each % 2)

    def add_server(self, host, name, card=0):
        server, provider = _uuid(name), self.card(host, card)
        self.servers[server] = {
            'id': server,
            'name': name,
            'status': 'ACTIVE',
            'OS-EXT-SRV-ATTR:host': host,
            'OS-EXT-SRV-ATTR:hypervisor_hostname': f'{host}.example.org',
            'flavor': {'extra_specs': {'accel:device_profile': 'p'}},
        }
        self.allocations[provider][server] = {'resources': {'VGPU': 1}}
        self.arqs[server] = {
            'uuid': _uuid(f'arq of {name}'),
            'state': 'Bound',
            'instance_uuid': server,
            'hostname': host,
            'device_rp_uuid': provider,
            'attach_handle_type': 'PCI',
            'attach_handle_uuid': _uuid(f'handle of {name}'),
            'attach_handle_info': {'card': f'0000:0{card}:00.0', 'slot': '0'},
            'created_at': LONG_AGO,
        }
        return server

    def card(self, host, number=0):
        return _uuid(f'{host}_0000:0{number}:00.0')

    def count(self, pattern):
        return sum(bool(re.search(pattern, call)) for call in self.calls)

    def _add_host(self, host):
        root = str(uuid.uuid4())
        names = [f'{host}_0000:00:00.0', f'{host}_0000:01:00.0']
        for name, own in (
            (f'{host}.example.org', root),
            (f'{host}.example.org:NIC Switch agent', str(uuid.uuid4())),
            *((name, _uuid(name)) for name in names),
        ):
            self.providers.append(
                {'uuid': own, 'name': name, 'root_provider_uuid': root}
            )
        self.hypervisors.append(
            {
                'id': root,
                'hypervisor_hostname': f'{host}.example.org',
                'service': {'host': host},
                'state': 'up',
                'status': 'enabled',
            }
        )

    def _request(self, url, method, params=None, **options):
        call = f'{method} {url}'
        with self._lock:
            self.calls.append(call)
            self._busy += 1
            self.busiest = max(self.busiest, self._busy)
        try:
            found = (a for p, a in self.overrides.items() if re.search(p, call))
            status, body = next(found, None) or self._answer(method, url, params or {})
        finally:
            with self._lock:
                self._busy -= 1
        text = body if isinstance(body, str) else ''
        return types.SimpleNamespace(
            status_code=status,
            content=b'' if body is None else b'x',
            text=text,
            json=lambda: json.loads(text) if text else body,
            headers={'Last-Modified': 'Wed, 01 Jan 2020 00:00:00 GMT'},
        )

    def _summaries(self, root=None):
        def summary(provider):
            own = provider['uuid']
            names = (
                ('VCPU', 'MEMORY_MB')
                if own == provider['root_provider_uuid']
                else ['VGPU']
            )
            amounts = {'capacity': 32, 'used': len(self.allocations.get(own, ()))}
            return {'resources': dict.fromkeys(names, amounts), 'traits': []}

        return {
            each['uuid']: summary(each)
            for each in self.providers
            if root in (None, each['root_provider_uuid'])
        }

    def _answer(self, method, url, query):
        host = query.get('host')
        match [method, *url.split('/')[1:]]:
            case ['GET', 'resource_providers']:
                return 200, {'resource_providers': self.providers}
            case ['GET', 'resource_providers', provider, 'allocations']:
                return 200, {'allocations': self.allocations.get(provider, {})}
            case ['GET', 'resource_providers', provider, 'inventories']:
                return 200, {'inventories': {'VGPU': {'total': 32, 'reserved': 0}}}
            case ['GET', 'allocation_candidates']:
                return 200, {
                    'provider_summaries': self._summaries(query.get('in_tree'))
                }
            case ['GET', 'flavors', 'detail']:
                specs = {'accel:device_profile': 'p'}
                flavor = {'name': 'f', 'vcpus': 1, 'ram': 1, 'extra_specs': specs}
                return 200, {'flavors': [flavor]}
            case ['GET', 'device_profiles']:
                profile = {
                    'name': 'p',
                    'uuid': 'p',
                    'groups': [{'resources:VGPU': '1'}],
                }
                return 200, {'device_profiles': [profile]}
            case ['GET', 'os-services' | 'registered_limits' | 'limits' as kind]:
                return 200, {kind.removeprefix('os-'): []}
            case ['GET', 'traits']:
                return 200, {'traits': []}
            case ['GET', 'projects', _]:
                return 404, {'error': {'code': 404}}
            case ['GET', 'projects']:
                return 200, {'projects': []}
            case ['GET', 'allocations', consumer]:
                held = {p: {} for p, a in self.allocations.items() if consumer in a}
                owner = {'project_id': 'p', 'user_id': 'u', 'consumer_generation': 1}
                return 200, {'allocations': held, **owner}
            case ['PUT', 'allocations', consumer]:
                for each in self.allocations.values():
                    each.pop(consumer, None)
                return 204, None
            case ['GET', 'accelerator_requests']:
                return 200, {'arqs': list(self.arqs.values())}
            case ['GET', 'accelerator_requests', arq]:
                return _one(
                    [each for each in self.arqs.values() if each['uuid'] == arq]
                )
            case ['DELETE', 'accelerator_requests']:
                self.arqs = {
                    s: a for s, a in self.arqs.items() if a['uuid'] != query['arqs']
                }
                return 204, None
            case ['GET', 'os-hypervisors', 'detail']:
                return _page('hypervisors', self.hypervisors, 'id', query)
            case ['GET', 'os-hypervisors', root]:
                return _one(
                    [{'hypervisor': h} for h in self.hypervisors if h['id'] == root]
                )
            case ['GET', 'os-migrations']:
                return _page('migrations', self.migrations, 'uuid', query)
            case ['GET', 'servers', 'detail']:
                listed = [
                    each
                    for each in self.servers.values()
                    if each['id'] not in self.unlisted
                    and host in (None, each.get('OS-EXT-SRV-ATTR:host'))
                ]
                return _page('servers', listed, 'id', query)
            case ['GET', 'servers', _, 'os-instance-actions']:
                return 200, {'instanceActions': []}
            case ['GET', 'servers', server]:
                return _one(
                    [{'server': self.servers[server]}] if server in self.servers else []
                )
        raise AssertionError(f'{method} {url} was not expected')


def _one(found):
    return (200, found[0]) if found else (404, {'itemNotFound': {}})


def _page(key, items, field, query):
    start = (
        [each[field] for each in items].index(query['marker']) + 1
        if 'marker' in query
        else 0
    )
    page = items[start : start + PAGE]
    body = {key: [each for each in page if not each.get('hidden')]}
    if len(body[key]) == PAGE:
        link = f'http://internal.invalid/{key}?marker={page[-1][field]}'
        body[f'{key}_links'] = [{'rel': 'next', 'href': link}]
    return 200, body
