"""Serves the tenant's page. No service's own words reach it."""

import functools
from typing import Any

from django.utils.translation import gettext_lazy as _
from horizon import tables

from accel_lifecycle.dashboard import client
from accel_lifecycle.dashboard.tenant import overview, project, room
from accel_lifecycle.dashboard.tenant import tables as our_tables


class IndexView(tables.MultiTableView):
    table_classes = our_tables.Servers, our_tables.Limits, our_tables.Flavors
    template_name = 'project/accelerators/index.html'
    page_title = _('Accelerators')

    @functools.cached_property
    def _read(self) -> tuple[overview.Overview, room.Zones]:
        wait_for_room = room.start(self.request.user.services_region)
        return overview.Overview(project.read(self.request)), wait_for_room()

    def get(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        # Where Nova takes the token, a new login would not help with another service.
        if 'servers' in self._read[0].gaps() and (login := client.new_login(request)):
            return login
        return super().get(request, *args, **kwargs)

    def get_servers_data(self) -> list[overview.ServerRow]:
        return list(self._read[0].servers())

    def get_limits_data(self) -> list[overview.LimitRow]:
        return self._read[0].limits()

    def get_flavors_data(self) -> list[overview.FlavorRow]:
        found, rooms = self._read
        return list(found.flavors(rooms))

    def get_context_data(self, **fields: Any) -> Any:
        return super().get_context_data(**fields) | {
            'gaps': self._read[0].gaps(),
            'shows_room': bool(room.cloud()),
        }
