"""Checks the service's credentials, and that the cloud knows this host's names."""

from collections.abc import Callable, Iterator
import functools
import socket
from typing import Any

from accel_lifecycle import errors
from accel_lifecycle.cloud.clients import HOW_TO_NAME
from accel_lifecycle.cloud.cyborg import ArqRecord, Cyborg
from accel_lifecycle.cloud.placement import Placement
from accel_lifecycle.cloud.service import Refused, Service, roles_of
from accel_lifecycle.conf import options
from accel_lifecycle.doctor.result import Check, Result, cause_and_step
from accel_lifecycle.doctor.site import Service as ServiceConfig
from accel_lifecycle.doctor.site import Site
from accel_lifecycle.inventory import stock_drivers

CREDENTIALS = Check('credentials')
HOST_NAMES = Check('host-names')

_ROLES = ('admin', 'service')
_NO_CREDENTIALS = (
    f'nova.conf has no credentials in [{options.GROUP}] or [service_user], so '
    'nova-compute cannot reach Cyborg. Add those of a user with the admin and '
    'service roles to either group.'
)
_WHEN_UP = 'Run doctor again when the service answers.'


class Cloud:
    """Asks as the operator if a cloud is named, or else as nova-compute would.

    :param connect: gives the operator's connection, or None.
    """

    def __init__(self, connect: Callable[[], Any], site: Site) -> None:
        self._connect = functools.cache(connect)
        self._site = site
        self._timeout = site.settings.request_timeout
        #: nova-compute's auth plugin, once it has logged in.
        self._auth: Any = None

    def check_credentials(self, site: Site) -> Iterator[Result]:
        if not site.nova:
            return
        if not site.uses_cyborg:
            yield CREDENTIALS.ok('A host without Cyborg needs no credentials.')
            return
        # Imported here because it is slow, and such a host has no use for it.
        from keystoneauth1 import exceptions

        from accel_lifecycle.cloud import credentials

        group = credentials.group_of(site.nova.conf)
        try:
            if (auth := credentials.log_in(site.nova.conf, self._timeout)) is None:
                raise errors.ConfigError(_NO_CREDENTIALS)
            roles = roles_of(auth, None)
        except errors.ConfigError as error:
            yield CREDENTIALS.fail(*cause_and_step(error, 'Correct that group.'))
        except (exceptions.HTTPClientError, exceptions.SSLError) as error:
            yield CREDENTIALS.fail(
                f'The login with the credentials in [{group}] failed: {error}',
                'Correct the user, password, project, auth_url or cafile there.',
            )
        except exceptions.ClientException as error:
            yield CREDENTIALS.unchecked(f'Keystone did not answer: {error}', _WHEN_UP)
        else:
            self._auth = auth
            yield _check_roles(group, roles)
            yield self._check_endpoint(site.nova)

    def check_host_names(self, site: Site) -> Iterator[Result]:
        if not (agent := site.cyborg) or not site.drivers:
            return
        host = agent.settings.host
        try:
            placement = Placement(self._service('Placement', 'placement'))
            preferred = (
                agent.options.text('agent', 'resource_provider_name')
                or socket.getfqdn()
            )
            names = list(dict.fromkeys([preferred, host]))
            node = next((name for name in names if placement.providers(name=name)), '')
        except errors.Error as error:
            yield HOST_NAMES.unchecked(*cause_and_step(error, _WHEN_UP))
            return
        if not node:
            yield HOST_NAMES.fail(
                f'Placement has no provider called {" or ".join(names)}, so '
                'cyborg-agent will not start.',
                'Start nova-compute first, and set [agent] resource_provider_name to '
                'this host\'s name in "openstack hypervisor list".',
            )
        elif node == host:
            yield HOST_NAMES.ok(
                f'Placement and cyborg-agent both call this host {host}.'
            )
        else:
            # Nova binds with the node's name, and Cyborg calls the agent of that name.
            is_called = site.programs_fpgas or any(
                device.vgpu_type or device.driver == stock_drivers.INTEL
                for device in site.stock_devices
            )
            yield (HOST_NAMES.fail if is_called else HOST_NAMES.note)(
                f'cyborg-agent is {host} but the hypervisor is {node}, so a bind that '
                'calls the agent, for an MDEV handle or to program an FPGA, times out.',
                f'Set [DEFAULT] host = {node} in cyborg.conf. That renames its '
                'providers, so drain the host first.',
            )

    @functools.cached_property
    def arqs(self) -> list[ArqRecord]:
        """Return the whole cloud's bound ARQs, or raise an Error if unknown."""
        found = Cyborg(self._service('Cyborg', 'accelerator')).all_arqs()
        return [record for record in found if record.server]

    def _service(self, name: str, service_type: str) -> Service:
        if operator := self._connect():
            return Service(name, lambda: getattr(operator, service_type), self._timeout)
        if not (self._auth and (nova := self._site.nova)):
            raise errors.CloudError(
                f'There are no working credentials to ask the cloud with. {HOW_TO_NAME}'
            )
        connect = functools.partial(_as_nova, nova, self._auth, service_type)
        return Service(name, connect, self._timeout)

    def _check_endpoint(self, nova: ServiceConfig) -> Result:
        from keystoneauth1 import exceptions

        connect = functools.partial(_as_nova, nova, self._auth, 'accelerator')
        try:
            Service('Cyborg', connect, self._timeout).get(
                '/device_profiles', 'device_profiles'
            )
        except errors.CloudError as error:
            if isinstance(error.__cause__, exceptions.CatalogException):
                return CREDENTIALS.fail(
                    f"Cyborg's endpoint was not found: {error.__cause__}",
                    "Register it in Keystone, or correct Nova's [cyborg] group.",
                )
            is_down = (
                error.status >= 500 if isinstance(error, Refused) else error.__cause__
            )
            report = CREDENTIALS.unchecked if is_down else CREDENTIALS.fail
            return report(*cause_and_step(error, _WHEN_UP))
        return CREDENTIALS.ok('Cyborg accepts them.')


def _as_nova(nova: ServiceConfig, auth: Any, service_type: str) -> Any:
    """Return a client with the endpoint and TLS options of one of Nova's groups."""
    from keystoneauth1 import loading

    from accel_lifecycle.cloud import credentials

    is_cyborg = service_type == 'accelerator'
    group, version = ('cyborg', '2') if is_cyborg else (service_type, None)
    loading.register_adapter_conf_options(nova.conf, group, include_deprecated=False)
    nova.conf.set_default('service_type', service_type, group)
    nova.conf.set_default('valid_interfaces', ['internal', 'public'], group)
    session = credentials.session(nova.conf, group, auth, nova.settings.request_timeout)
    return loading.load_adapter_from_conf_options(
        nova.conf, group, session=session, version=version
    )


def _check_roles(group: str, roles: frozenset[str] | None) -> Result:
    if roles is None:
        return CREDENTIALS.note(
            f'[{group}] does not log in to Keystone, and has no roles.'
        )
    if missing := [role for role in _ROLES if role not in roles]:
        return CREDENTIALS.fail(
            f'The user in [{group}] has no {" or ".join(missing)} role, so '
            'Cyborg hides ARQs from it or refuses its binds.',
            'For each, run: openstack role add --user USER --project PROJECT ROLE',
        )
    return CREDENTIALS.ok(f'The user in [{group}] has the admin and service roles.')
