"""Calls the cloud with the login of Horizon's user."""

from typing import Any

from django.conf import settings
from django.utils.translation import gettext as _
from horizon.utils import functions
from keystoneauth1 import access, session
from keystoneauth1.identity import access as plugins
import openstack

from accel_lifecycle import api

# For one call of the API. A proxy in front of Horizon usually waits for a minute.
_TIMEOUT = 50


class _Login(plugins.AccessInfoPlugin):
    """Gives the user's token, and notes in the request if a service refuses it."""

    def __init__(self, request: Any) -> None:
        user, self._request = request.user, request
        token = {
            'catalog': user.service_catalog,
            'roles': user.roles,
            'expires_at': user.token.expires.isoformat(),
        }
        super().__init__(
            access.AccessInfoV3({'token': token}, auth_token=user.token.id)
        )

    def invalidate(self) -> bool:
        self._request.accel_token_was_refused = True
        return False


def session_of(request: Any, timeout: float) -> session.Session:
    """Return a session that has the user's token, and so needs no new login."""
    verify = not settings.OPENSTACK_SSL_NO_VERIFY and (
        settings.OPENSTACK_SSL_CACERT or True
    )
    return session.Session(_Login(request), verify=verify, timeout=timeout)


def endpoints_of(request: Any) -> dict[str, Any]:
    """Return the options that choose the endpoints which Horizon itself uses."""
    return {
        'region_name': request.user.services_region,
        'interface': settings.OPENSTACK_ENDPOINT_TYPE.removesuffix('URL'),
    }


def inspector(request: Any) -> api.Inspector:
    timeout = getattr(settings, 'ACCEL_LIFECYCLE_TIMEOUT', _TIMEOUT)
    connection = openstack.connection.Connection(
        session=session_of(request, timeout),
        app_name='accel-lifecycle',
        **endpoints_of(request),
    )
    return api.Inspector(connection, timeout=timeout)


def new_login(request: Any) -> Any:
    """Return a redirect to the login page if a failure was the token's, or None."""
    if not getattr(request, 'accel_token_was_refused', False):
        return None
    words = _('Your login has expired. Log in again.')
    return functions.logout_with_message(request, words, status='error')
