"""Horizon's settings on the demo's cloud."""

import os
import secrets
import sys
import types
from typing import Any

from openstack_dashboard.local import enabled

from accel_lifecycle.dashboard import enabled as ours

_FOLDER = os.environ['ACCEL_LIFECYCLE_DEMO_FOLDER']

# In place of the files that an operator puts into Horizon's own folder.
enabled.__path__ += ours.__path__
_local = sys.modules['local.local_settings'] = types.ModuleType('local_settings')
sys.modules['local'] = types.ModuleType('local')
vars(_local).update(
    DEBUG=False,
    ALLOWED_HOSTS=['127.0.0.1'],
    SECRET_KEY=secrets.token_hex(),
    STATIC_ROOT=f'{_FOLDER}/static',
    CACHES={
        'default': {
            'BACKEND': 'django.core.cache.backends.locmem.LocMemCache',
            # The static files would push the login out.
            'OPTIONS': {'MAX_ENTRIES': 100_000},
        }
    },
    OPENSTACK_KEYSTONE_URL=os.environ['ACCEL_LIFECYCLE_DEMO_KEYSTONE'],
    ACCEL_LIFECYCLE_CLOUD='sim-admin',
    LOGGING={
        'version': 1,
        'disable_existing_loggers': False,
        'handlers': {'log': {'class': 'logging.StreamHandler'}},
        'root': {'handlers': ['log']},
    },
)
if _timeout := os.environ.get('ACCEL_LIFECYCLE_DEMO_TIMEOUT'):
    vars(_local).update(ACCEL_LIFECYCLE_TIMEOUT=float(_timeout))

from openstack_dashboard.settings import *  # noqa: E402, F403


def _home(user: Any) -> str:
    return f'/{"admin" if user.is_superuser else "project"}/accelerators/'


HORIZON_CONFIG['user_home'] = _home  # type: ignore[name-defined]  # noqa: F405
