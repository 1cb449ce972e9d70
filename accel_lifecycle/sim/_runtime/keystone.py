"""Just enough of Keystone: a few users, their tokens and projects, and the catalog."""

from collections.abc import Iterable, Mapping
import dataclasses
import json
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import webob


@dataclasses.dataclass(frozen=True)
class User:
    name: str
    project_id: str
    roles: tuple[str, ...]

    @property
    def token(self) -> str:
        return f'token-of-{self.name}'


TENANT = User('tenant', '1' * 32, ('member', 'reader'))
READER = User('reader', TENANT.project_id, ('reader',))
ADMIN = User('admin', 'a' * 32, ('admin', 'manager', 'member', 'reader'))
NOVA = User('nova', '5' * 32, (*ADMIN.roles, 'service'))
CYBORG = dataclasses.replace(NOVA, name='cyborg')

#: The operator of the demo, who finds the tenant's servers by their names.
DEMO = User('demo', TENANT.project_id, NOVA.roles)

_USERS = (TENANT, READER, ADMIN, NOVA, CYBORG, DEMO)
_PROJECTS = {
    TENANT.project_id: 'tenant',
    ADMIN.project_id: 'admin',
    NOVA.project_id: 'service',
}
_DOMAIN = {'id': 'default', 'name': 'Default'}
_REGION = dict.fromkeys(('region', 'region_id'), 'RegionOne')
_INTERFACES = ('public', 'internal')
_IDENTITY_HEADERS = ('USER', 'PROJECT', 'TENANT', 'ROLE', 'SERVICE_', 'IDENTITY')


def credentials(user: User, url: str) -> dict[str, object]:
    """Return the keystoneauth options with which a service logs in."""
    return {
        'auth_type': 'v3password',
        'auth_url': f'{url}/v3',
        'username': user.name,
        'user_domain_id': 'default',
        'password': 'simulated',
        'project_id': user.project_id,
    }


class Keystone:
    """The API that issues tokens.

    :param endpoints: The URL of each service type.
    :param limits: The registered limit of each resource. Nova does not enforce them.
    """

    def __init__(self, endpoints: Mapping[str, str], limits: Mapping[str, int]) -> None:
        self._endpoints, self._limits = endpoints, limits

    def __call__(
        self, environ: WSGIEnvironment, start_response: StartResponse
    ) -> Iterable[bytes]:
        request = webob.Request(environ)
        response = webob.Response(status=404, json={'error': {'code': 404}})
        if (request.method, request.path) == ('POST', '/v3/auth/tokens'):
            response = self._log_in(request.json['auth'])
        elif (body := self._listing(request)) is not None:
            response = webob.Response(json=body)
        elif request.path.rstrip('/') in ('', '/v3'):
            links = [{'rel': 'self', 'href': f'{request.host_url}/v3'}]
            version = {'id': 'v3.14', 'status': 'stable', 'links': links}
            response = webob.Response(json={'version': version})
        return response(environ, start_response)  # type: ignore[no-any-return]

    def _listing(self, request: Any) -> object:
        user = _by_token(request.headers.get('X-Auth-Token'))
        projects = {each.project_id: _project(each) for each in _USERS}
        match request.path.split('/')[2:] if user else None:
            case ['auth', 'projects'] | ['users', _, 'projects'] if user:
                return {'projects': [_project(user)]}
            case ['auth', 'domains' | 'system' as kind]:
                return {kind: []}
            case ['projects']:
                name = request.GET.get('name')
                return {
                    'projects': [
                        p for p in projects.values() if name in (None, p['name'])
                    ]
                }
            case ['projects', project] if project in projects:
                return {'project': projects[project]}
            case ['registered_limits']:
                found = self._limits.items()
                return {
                    'registered_limits': [
                        {'resource_name': r, 'default_limit': n, **_REGION}
                        for r, n in found
                    ]
                }
            case ['limits']:
                return {'limits': []}
        return None

    def _log_in(self, auth: Any) -> Any:
        if 'token' in (identity := auth['identity']):
            user = _by_token(identity['token']['id'])
        else:
            name = identity['password']['user']['name']
            user = next((user for user in _USERS if user.name == name), None)
        if user is None:
            return webob.Response(status=401)
        token = {
            'methods': identity['methods'],
            'issued_at': '2000-01-01T00:00:00Z',
            'expires_at': '9999-01-01T00:00:00Z',
            'user': {'id': user.name, 'name': user.name, 'domain': _DOMAIN},
            'project': _project(user),
            'roles': [{'id': role, 'name': role} for role in user.roles],
            'catalog': [
                {
                    'type': kind,
                    'name': kind,
                    'endpoints': [
                        {'interface': i, 'url': url, **_REGION} for i in _INTERFACES
                    ],
                }
                for kind, url in self._endpoints.items()
            ],
        }
        response = webob.Response(status=201, json={'token': token})
        response.headers['X-Subject-Token'] = user.token
        return response


class AuthToken:
    """Stands in for keystonemiddleware: only the tokens say who is calling."""

    def __init__(
        self,
        app: WSGIApplication,
        endpoints: Mapping[str, str],
        public_paths: tuple[str, ...] = (),
    ) -> None:
        self._app = app
        self._public_paths = public_paths
        self._users = {user.token: user for user in _USERS}
        self._catalog = json.dumps(
            [
                {'type': kind, 'endpoints': [{f'{i}URL': url for i in _INTERFACES}]}
                for kind, url in endpoints.items()
            ]
        )

    def __call__(
        self, environ: WSGIEnvironment, start_response: StartResponse
    ) -> Iterable[bytes]:
        token = environ.get('HTTP_X_AUTH_TOKEN', '')
        service_token = environ.get('HTTP_X_SERVICE_TOKEN')
        forgeable = tuple(f'HTTP_X_{name}' for name in _IDENTITY_HEADERS)
        for key in list(environ):
            if key.startswith(forgeable) and key != 'HTTP_X_SERVICE_TOKEN':
                del environ[key]

        environ['is_public_api'] = (
            environ['PATH_INFO'].rstrip('/') in self._public_paths
        )
        if not environ['is_public_api']:
            if token not in self._users or service_token not in (None, *self._users):
                start_response('401 Unauthorized', [('Content-Type', 'text/plain')])
                return [b'The request you have made requires authentication.']
            environ['HTTP_X_SERVICE_CATALOG'] = self._catalog
            environ.update(_identity('HTTP_X', self._users[token]))
            if service_token:
                environ.update(_identity('HTTP_X_SERVICE', self._users[service_token]))
        return self._app(environ, start_response)


def _by_token(token: str | None) -> User | None:
    return next((user for user in _USERS if user.token == token), None)


def _project(user: User) -> dict[str, Any]:
    name = _PROJECTS[user.project_id]
    return {
        'id': user.project_id,
        'name': name,
        'enabled': True,
        'domain': _DOMAIN,
        'domain_id': 'default',
    }


def _identity(prefix: str, user: User) -> dict[str, str]:
    return {
        f'{prefix}_IDENTITY_STATUS': 'Confirmed',
        f'{prefix}_USER_ID': user.name,
        f'{prefix}_PROJECT_ID': user.project_id,
        f'{prefix}_ROLES': ','.join(user.roles),
    }
