"""The parts of Cyborg's API that we use.

The SDK's own resources will not do: they ignore the filter by server, drop the
handle's UUID and all but the first new ARQ, and cannot bind a set at once.
"""

from collections.abc import Collection, Mapping, Sequence
import dataclasses
import functools
import json
from typing import Any

from accel_lifecycle import errors
from accel_lifecycle.cloud.service import Refused, Reply, Service
from accel_lifecycle.model.allocation import Group
from accel_lifecycle.model.claim import Arq
from accel_lifecycle.model.offer import Handle

BOUND = 'Bound'
BINDING = 'BindStarted'
INITIAL = 'Initial'

_ARQS = '/accelerator_requests'
_VERSION = 'OpenStack-API-Version'
_SERVICE_TYPE = 'accelerator '


class AlreadyBound(errors.CloudError):
    """The server has a set of ARQs, and Cyborg allows only one."""


def arq_fields(data: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of an :class:`Arq`, from Cyborg's JSON for it."""
    handle = None
    if (data.get('state') or BOUND) == BOUND and data.get('attach_handle_type'):
        handle = Handle(
            {str(k): str(v) for k, v in data['attach_handle_info'].items()},
            data['attach_handle_type'],
            data.get('attach_handle_uuid') or '',
        )
    return {
        'uuid': data['uuid'],
        'provider': data.get('device_rp_uuid') or '',
        'group': data.get('device_profile_group_id') or 0,
        'handle': handle,
    }


@dataclasses.dataclass(frozen=True)
class ArqRecord:
    """An ARQ as Cyborg has it now."""

    arq: Arq
    state: str
    server: str
    profile: str = ''
    #: Where it is bound: the name of the hypervisor, or of the agent.
    host: str = ''

    @classmethod
    def parse(cls, data: Mapping[str, Any]) -> 'ArqRecord':
        return cls(
            Arq(**arq_fields(data)),
            data.get('state') or BOUND,
            data.get('instance_uuid') or '',
            data.get('device_profile_name') or '',
            data.get('hostname') or '',
        )

    @property
    def is_for_port(self) -> bool:
        """Return whether it is a SmartNIC's, which Nova keeps with a port."""
        return bool(self.arq.handle and 'physical_network' in self.arq.handle.info)


@dataclasses.dataclass(frozen=True)
class Deployable:
    uuid: str
    #: The image that Cyborg last loaded in a bind. The card may have lost it.
    bitstream_id: str


def address_of(device: Mapping[str, Any]) -> str:
    """Return a device's PCI address, or '' unless one of our drivers reported it."""
    try:
        return str(json.loads(device['vendor_board_info'])['address'])
    except (LookupError, TypeError, ValueError):
        return ''


class Cyborg:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._version_prefix = _SERVICE_TYPE

    def profile_groups(self, name: str) -> list[Group]:
        found = self._service.get(
            '/device_profiles', 'device_profiles', params={'name': name}
        )
        # The filter takes a comma for a list of names.
        for profile in found:
            if profile['name'] == name:
                try:
                    return [Group.parse(group) for group in profile['groups']]
                except ValueError as error:
                    raise errors.RequestError(
                        f'Device profile {name!r} has a bad amount ({error}). Create '
                        'the profile again.'
                    ) from error
        raise errors.RequestError(
            f'Cyborg has no device profile {name!r}. Create it, or correct the flavor.'
        )

    def create_arqs(self, profile: str, timeout: float) -> list[ArqRecord]:
        reply = self._service.request(
            'POST', _ARQS, json={'device_profile_name': profile}, timeout=timeout
        )
        with self._service.parsing():
            records = [ArqRecord.parse(each) for each in reply.body['arqs']]
        self._learn_from(reply)
        return records

    def bind(
        self,
        targets: Sequence[tuple[Arq, str]],
        server: str,
        project: str,
        timeout: float,
    ) -> None:
        """Start binding each ARQ on its provider. The paired name is the agent's."""
        patches = {
            arq.uuid: [
                {'op': 'add', 'path': f'/{field}', 'value': value}
                for field, value in (
                    ('hostname', host),
                    ('device_rp_uuid', arq.provider),
                    ('instance_uuid', server),
                    ('project_id', project),
                )
            ]
            for arq, host in targets
        }
        try:
            self._service.request(
                'PATCH',
                _ARQS,
                success=[202],
                json=patches,
                headers=self._version('2.1'),
                timeout=timeout,
            )
        except Refused as error:
            if 'already has accelerator requests' in str(error):
                raise AlreadyBound(str(error)) from error
            raise

    def arq(self, uuid: str) -> ArqRecord | None:
        url = f'{_ARQS}/{uuid}'
        reply = self._service.request('GET', url, allow=[404], about=uuid)
        if reply.status == 404:
            self._check_not_hidden(uuid)
            return None
        with self._service.parsing():
            return ArqRecord.parse(reply.body)

    def arqs(self, **filters: str) -> list[ArqRecord]:
        """List ARQs. In a large cloud this is slow, so prefer :meth:`arq`."""
        found = self._service.get(_ARQS, 'arqs', params=filters)
        with self._service.parsing():
            return [ArqRecord.parse(each) for each in found]

    def all_arqs(self) -> list[ArqRecord]:
        """Return every project's ARQs. Raise if the caller may not see them all."""
        found = self.arqs()
        if self._lacks_admin():
            raise errors.CloudError(
                'Cyborg shows every ARQ only to the admin role, which these '
                'credentials lack. Name an administrator with --os-cloud.'
            )
        return found

    def arqs_of(self, server: str) -> list[ArqRecord]:
        return [r for r in self.arqs(instance=server) if r.server == server]

    def unbound_arqs(self, profile: str) -> set[str]:
        """Return the ARQs that our project has made for a profile and never bound."""
        found = self._service.get(_ARQS, 'arqs')
        project = self._service.project_id()
        return {
            each['uuid']
            for each in found
            if project
            and each.get('project_id') == project
            and (each['state'], each['device_profile_name']) == (INITIAL, profile)
        }

    def delete_arq(self, uuid: str) -> None:
        """Delete one ARQ. Given a list, Cyborg deletes none if one is missing."""
        reply = self._service.request(
            'DELETE', _ARQS, [404], success=[204], about=uuid, params={'arqs': uuid}
        )
        if reply.status == 404:
            self._check_not_hidden(uuid)

    def deployable_providers(self) -> set[str]:
        """Return the UUIDs of the providers that Cyborg believes it has made."""
        found = self._service.get('/deployables', 'deployables')
        with self._service.parsing():
            return {each['rp_uuid'] for each in found}

    def deployable(self, provider: str) -> Deployable:
        """Return the deployable behind a provider."""
        found = self._service.get('/deployables', 'deployables')
        with self._service.parsing():
            for each in found:
                if each['rp_uuid'] == provider:
                    return Deployable(each['uuid'], each.get('bitstream_id') or '')
        raise errors.CloudError(
            f'Cyborg has no deployable for provider {provider}. Check that '
            'cyborg-agent reports the card.'
        )

    def program(self, provider: str, image: str, timeout: float) -> None:
        """Have the agent load an image into a provider's FPGA, and wait for that."""
        value = [{'image_uuid': image}]
        self._service.request(
            'PATCH',
            f'/deployables/{self.deployable(provider).uuid}/program',
            json=[{'op': 'replace', 'path': '/bitstream_id', 'value': value}],
            timeout=timeout,
        )

    def disabled_devices(self, **filters: str) -> set[tuple[str, str]]:
        """Return the host and the address of each device that is disabled."""
        return {where for where, _ in self._disabled(filters)}

    def enable(self, devices: Collection[tuple[str, str]]) -> None:
        """Undo ``device disable`` for the devices at these hosts and addresses."""
        for where, uuid in self._disabled({}):
            if where in devices:
                url = f'/devices/{uuid}/enable'
                self._service.request('POST', url, success=[200, 204])

    def _disabled(self, query: Mapping[str, str]) -> list[tuple[tuple[str, str], str]]:
        ask = functools.partial(self._service.request, 'GET', '/devices', params=query)
        reply = ask(headers=self._version('2.3'))
        if self._learn_from(reply):
            reply = ask(headers=self._version('2.3'))
        with self._service.parsing():
            return [
                ((device['hostname'], address_of(device)), device.get('uuid'))
                for device in reply.body['devices']
                if device.get('status') == 'maintaining'
            ]

    def _check_not_hidden(self, uuid: str) -> None:
        """Raise unless we are an admin, to whom alone a 404 means "gone"."""
        if self._lacks_admin():
            raise Refused(
                f'Cyborg does not show ARQ {uuid}, and hides those of other projects '
                'from all but an admin. Give our credentials the admin and service '
                'roles.',
                404,
            )

    def _lacks_admin(self) -> bool:
        roles = self._service.roles()
        return roles is not None and 'admin' not in roles

    def _version(self, number: str) -> dict[str, str]:
        return {_VERSION: self._version_prefix + number}

    def _learn_from(self, reply: Reply) -> bool:
        """Adopt Cyborg's form of the version header. Return whether it changed.

        Before 17 it wants a bare number, and silently serves 2.0 for anything else.
        """
        is_bare = reply.headers.get(_VERSION, '')[:1].isdigit()
        known = self._version_prefix
        self._version_prefix = '' if is_bare else _SERVICE_TYPE
        return known != self._version_prefix
