"""A scheduler filter that sends an operation to the host that a test chose.

Nova's API takes a host for some operations only, and from an admin only.
"""

import contextvars
from typing import Any

from nova.scheduler import filters

#: The broker carries this from the API to the scheduler, with the request.
destination: contextvars.ContextVar[str | None] = contextvars.ContextVar(
    'destination', default=None
)


class SteeringFilter(filters.BaseHostFilter):  # type: ignore[misc]
    def host_passes(self, host_state: Any, request_spec: object) -> bool:
        return destination.get() in (None, host_state.host)
