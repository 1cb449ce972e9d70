"""Import this before Nova's test code, to choose native threads or eventlet.

``ACCEL_LIFECYCLE_EVENTLET=1`` chooses eventlet, which nova-compute needs up to
Nova 32. It patches the standard library, so then import this before all else.
"""

import importlib
import os
from unittest import mock
import warnings

EVENTLET = os.environ.get('ACCEL_LIFECYCLE_EVENTLET', '0') not in ('', '0')

with (
    mock.patch.dict(os.environ, OS_NOVA_DISABLE_EVENTLET_PATCHING=str(not EVENTLET)),
    warnings.catch_warnings(action='ignore'),
):
    # Nova 31 patches on import. Later releases wait to be told.
    _patcher = importlib.import_module('nova.monkey_patch')
    if hasattr(_patcher, 'patch'):
        _patcher.patch()
    importlib.import_module('nova.tests.fixtures')
