"""How nova-compute reaches Cyborg and Glance: as a service, not as the user."""

import functools
from typing import Any

from keystoneauth1 import exceptions, loading, service_token
from oslo_config import cfg

from accel_lifecycle import errors
from accel_lifecycle.cloud.service import Service
from accel_lifecycle.conf import options

_FALLBACK_GROUP = 'service_user'
_TYPES = {'Cyborg': 'accelerator', 'Glance': 'image'}


def service(conf: cfg.ConfigOpts, name: str, timeout: float) -> Service:
    """Bad credentials options raise ConfigError now. Absent ones fail only a call."""
    loading.register_auth_conf_options(conf, options.GROUP)
    loading.register_session_conf_options(conf, options.GROUP)
    own = conf[options.GROUP]
    group = options.GROUP if own.auth_type or own.auth_section else _FALLBACK_GROUP
    auth = load_auth(conf, group)
    connect = functools.partial(_connect, conf, group, auth, _TYPES[name], timeout)
    return Service(name, connect, timeout)


def load_auth(conf: cfg.ConfigOpts, group: str) -> Any:
    """The group's plugin, if it names one. No error quotes a password."""
    try:
        return loading.load_auth_from_conf_options(conf, group)
    except (cfg.NoSuchOptError, cfg.NoSuchGroupError):
        # Its message has the rest of the value.
        raise errors.ConfigError(
            f'A value in [{group}] has a $ that names no option. Write $$ for a dollar '
            'sign.'
        ) from None
    except (exceptions.ClientException, cfg.Error) as error:
        raise errors.ConfigError(
            f'[{group}] cannot be used: {error}. Correct the credentials there.'
        ) from error


def _connect(
    conf: cfg.ConfigOpts, group: str, auth: Any, service_type: str, timeout: float
) -> Any:
    if auth is None:
        raise errors.ConfigError(
            f'there are no credentials in [{options.GROUP}] or [{_FALLBACK_GROUP}]'
        )
    from openstack import connection

    # Cyborg binds and unbinds only for a caller that has a service token too.
    session = loading.load_session_from_conf_options(
        conf,
        group,
        auth=service_token.ServiceTokenAuthWrapper(auth, auth),
        timeout=timeout,
    )
    cloud = connection.Connection(
        session=session, oslo_conf=conf, service_types=[service_type]
    )
    return getattr(cloud, service_type)
