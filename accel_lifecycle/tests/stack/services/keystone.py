"""Keystone, with the simulated cloud's users and any that a test adds."""

import contextlib
import dataclasses
import grp
import os
import pwd
import secrets

import fixtures
from keystoneauth1 import adapter, loading, session

from accel_lifecycle.sim._runtime import config
from accel_lifecycle.tests.stack.services import daemon

_REGION = 'RegionOne'


@dataclasses.dataclass(frozen=True)
class User:
    name: str
    #: The keystoneauth options with which it logs in.
    credentials: dict = dataclasses.field(repr=False)
    session: session.Session

    @property
    def token(self):
        return self.session.get_token()

    @property
    def project_id(self):
        return self.session.get_project_id()


class Keystone(fixtures.Fixture):
    def __init__(self, folder, database):
        self._folder = folder
        self._database = database
        self.port = daemon.free_port()
        self.url = f'http://{daemon.ADDRESS}:{self.port}'
        self.users = {}

    def _setUp(self):
        path = self._configure()
        log = self._folder / 'keystone.log'
        manage = [daemon.script('keystone-manage'), '--config-file', path]
        owner = [
            f'--keystone-user={pwd.getpwuid(os.getuid()).pw_name}',
            f'--keystone-group={grp.getgrgid(os.getgid()).gr_name}',
        ]
        with daemon.Daemon(log, [*manage, 'db_sync']) as migration:
            daemon.run(log, [*manage, 'fernet_setup', *owner])
            migration.wait_for_success()
        server = self._server = self.useFixture(
            daemon.wsgi(
                log, self.port, 'keystone.wsgi.api', OS_KEYSTONE_CONFIG_FILES=path
            )
        )
        admin = self._remember('admin', 'admin')
        daemon.run(
            log,
            [*manage, 'bootstrap'],
            OS_BOOTSTRAP_PASSWORD=admin.credentials['password'],
            OS_BOOTSTRAP_INTERNAL_URL=f'{self.url}/v3',
            OS_BOOTSTRAP_PUBLIC_URL=f'{self.url}/v3',
            OS_BOOTSTRAP_REGION_ID=_REGION,
        )
        server.wait_for_port()
        self._api = adapter.Adapter(admin.session, endpoint_override=f'{self.url}/v3')

        self.add_user('tenant', 'tenant', 'member')
        for service in ('nova', 'cyborg'):
            self.add_user(service, 'service', 'admin', 'service')

    def add_user(self, name, project, *roles):
        """Create a user with these roles on a project, which is made if need be."""
        user = self._remember(name, project)
        project_id = self._find('project', project) or self._create(
            'project', name=project
        )
        user_id = self._create('user', name=name, password=user.credentials['password'])
        for role in roles:
            role_id = self._find('role', role)
            self._api.put(f'/projects/{project_id}/users/{user_id}/roles/{role_id}')
        return user

    def add_endpoint(self, service_type, url):
        service_id = self._create('service', name=service_type, type=service_type)
        for interface in 'internal', 'public':
            self._create(
                'endpoint',
                service_id=service_id,
                interface=interface,
                region_id=_REGION,
                url=url,
            )
        # Tokens that were issued before now came with the old catalog.
        for user in self.users.values():
            user.session.invalidate()

    def endpoint_id(self, service_type):
        query = {'service_id': self._find('service', service_type)}
        return self._api.get('/endpoints', params=query).json()['endpoints'][0]['id']

    @contextlib.contextmanager
    def limit(self, resource, amount, project_id=None):
        """Set one of Nova's unified limits: a project's, or else the default."""
        fields = {
            'service_id': self._find('service', 'compute'),
            'region_id': _REGION,
            'resource_name': resource,
        }
        if project_id:
            kind = 'limits'
            fields.update(project_id=project_id, resource_limit=amount)
        else:
            kind = 'registered_limits'
            fields.update(default_limit=amount)
        (made,) = self._api.post(f'/{kind}', json={kind: [fields]}).json()[kind]
        try:
            yield
        finally:
            self._api.delete(f'/{kind}/{made["id"]}')

    def disable(self, user):
        """Disable a user, which revokes each of its tokens."""
        url = f'/users/{self._find("user", user.name)}'
        self._api.patch(url, json={'user': {'enabled': False}})

    @contextlib.contextmanager
    def tokens_that_last(self, seconds):
        def restart(**token):
            self._server.kill()
            self._configure(**token)
            self._server.start()
            self._server.wait_for_port()

        restart(expiration=seconds)
        try:
            yield
        finally:
            restart()

    def middleware_options(self, name):
        """Return ``[keystone_authtoken]`` for the service that has this user."""
        return {
            **self.users[name].credentials,
            'service_token_roles_required': True,
            'www_authenticate_uri': self.url,
        }

    def _configure(self, **token):
        path = self._folder / 'keystone.conf'
        keys = {'key_repository': self._folder / 'fernet-keys'}
        config.write(
            path,
            {
                'cache': {'backend': 'dogpile.cache.memory'},
                'credential': keys,
                'database': self._database.options,
                'fernet_receipts': keys,
                'fernet_tokens': keys,
                'identity': {'password_hash_rounds': 4},
                'token': token,
            },
        )
        return path

    def _remember(self, name, project):
        options = {
            'auth_url': f'{self.url}/v3',
            'username': name,
            'user_domain_id': 'default',
            'password': secrets.token_hex(),
            'project_name': project,
            'project_domain_id': 'default',
        }
        auth = loading.get_plugin_loader('v3password').load_from_options(**options)
        credentials = {'auth_type': 'v3password', **options}
        user = self.users[name] = User(name, credentials, session.Session(auth))
        return user

    def _create(self, kind, **fields):
        return self._api.post(f'/{kind}s', json={kind: fields}).json()[kind]['id']

    def _find(self, kind, name):
        found = self._api.get(f'/{kind}s', params={'name': name}).json()[f'{kind}s']
        return found[0]['id'] if found else None
