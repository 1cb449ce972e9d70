"""Import this before Nova's test code, which would otherwise choose eventlet."""

import warnings

import fixtures

with (
    fixtures.EnvironmentVariable('OS_NOVA_DISABLE_EVENTLET_PATCHING', 'true'),
    warnings.catch_warnings(action='ignore'),
):
    import nova.tests.functional

    # isort: split
    import nova.tests.fixtures  # noqa: F401
