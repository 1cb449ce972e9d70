"""Serves each tab as a page of its own, so that none waits for another's queries."""

from collections.abc import Sequence
import itertools
from typing import Any, TypeVar
from urllib import parse

from django import shortcuts
from django.core import paginator
from django.utils.translation import gettext_lazy as _
from horizon import tables

from accel_lifecycle import api, errors
from accel_lifecycle.dashboard import client, rows
from accel_lifecycle.dashboard import tables as our_tables

T = TypeVar('T')

_ROWS_ON_A_PAGE = 50


class _Tab(tables.DataTableView):
    template_name = 'accel_lifecycle/index.html'
    page_title = _('Accelerators')
    #: What stands above the table.
    help: Any = ''
    warnings: Sequence[str] = ()
    _has_failed = False

    def read(self, inspector: api.Inspector) -> Sequence[object]:
        raise NotImplementedError

    def get(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        response = super().get(request, *args, **kwargs)
        return (self._has_failed and client.new_login(request)) or response

    def get_data(self) -> Sequence[object]:
        try:
            return self.read(client.inspector(self.request))
        except errors.Error as error:
            self.warnings = [str(error)]
            self._has_failed = self.table.is_incomplete = True
            return []

    def has_prev_data(self, table: our_tables.Table) -> bool:
        return bool(table.previous)

    def has_more_data(self, table: our_tables.Table) -> bool:
        return bool(table.following)

    def warn(self, unchecked: Sequence[api.Unchecked]) -> None:
        words = _('Not checked: %(source)s. %(reason)s')
        self.warnings = [words % vars(each) for each in unchecked if each.failed]
        self.table.is_incomplete = bool(self.warnings)

    def search(self, default: str) -> tuple[str, str]:
        """Return the field and the text of the table's filter."""
        return next(iter(self.get_filters().items()), (default, ''))

    def query(self, **changes: object) -> str:
        """Return this page's query with other values."""
        query = self.request.GET.copy()
        for key, value in changes.items():
            query[key] = str(value)
        return str(query.urlencode())

    def page_of(self, found: Sequence[T]) -> Sequence[T]:
        pages = paginator.Paginator(found, _ROWS_ON_A_PAGE)
        page = pages.get_page(self.request.GET.get('page'))
        if page.has_previous():
            self.table.previous = self.query(page=page.number - 1)
        if page.has_next():
            self.table.following = self.query(page=page.number + 1)
        return list(page)


class CardsView(_Tab):
    table_class = our_tables.Cards
    help = _(
        'A letter marks the cells of one holder, and an x those that are held back. '
        'Empty cells are free.'
    )

    def get(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        """Follow a link to a host by setting the filter, which the session keeps."""
        if host := request.GET.get('host'):
            name = self.get_table()._meta._filter_action.get_param_name()
            request.session.update({name: host, f'{name}_field': 'host'})
            return shortcuts.redirect(request.path)
        return super().get(request, *args, **kwargs)

    def read(self, inspector: api.Inspector) -> Sequence[object]:
        (by, text), query = self.search('host'), self.request.GET
        before = query.get('prev_marker', '')
        page = inspector.page(
            by, text, marker=before or query.get('marker', ''), backwards=bool(before)
        )
        self.warn(page.unchecked)
        if page.previous:
            self.table.previous = parse.urlencode({'prev_marker': page.previous})
        if page.next:
            self.table.following = parse.urlencode({'marker': page.next})
        return list(rows.of(page))


class CapacityView(_Tab):
    table_class = our_tables.Capacity
    help = _(
        'Each figure holds if nothing else starts. The sizes of a pool compete for its '
        'cards, so do not add them up. Hosts that are down or disabled, and cards '
        'that are held back, do not count.'
    )

    def read(self, inspector: api.Inspector) -> Sequence[object]:
        found = inspector.capacity()
        self.warn(found.unchecked)
        return found.rooms


class HostsView(_Tab):
    table_class = our_tables.Hosts

    def read(self, inspector: api.Inspector) -> Sequence[object]:
        query = self.request.GET
        wanted = {key: query.get(key, '') for key in ('zone', 'kind', 'name', 'owner')}
        self.help = _('The hosts that can start the %(kind)s %(name)s.') % wanted
        found = inspector.capacity(by_host=True)
        self.warn(found.unchecked)
        return self.page_of(
            [r for r in found.rooms if r.free and wanted.items() <= vars(r).items()]
        )


class FindingsView(_Tab):
    table_class = our_tables.Findings
    help = _('Where Nova, Cyborg and Placement disagree, and which cards are faulty.')

    def read(self, inspector: api.Inspector) -> Sequence[object]:
        audit, (by, text) = inspector.audit(), self.search('text')
        self.warn(audit.unchecked)
        found = [f for f in audit.findings if text.lower() in _words(f, by).lower()]
        if not audit.complete:
            self.help = _('This list is incomplete, since a service did not answer.')
        elif len(audit.findings) > min(len(found), _ROWS_ON_A_PAGE):
            counts = {'found': len(found), 'all': len(audit.findings)}
            count = _('The list has %(found)d of the %(all)d findings.') % counts
            self.help = f'{self.help} {count}'
        return self.page_of(found)


def _words(finding: api.Finding, by: str) -> str:
    """Return the text of a finding in which that field of the filter looks."""
    servers = finding.servers
    fields = {
        'code': [finding.code],
        'host': [finding.host],
        'server': [finding.server, *(w for s in servers for w in (s.uuid, s.name))],
        'project': [w for s in servers for w in (s.project, s.project_name)],
        'rest': [finding.card, finding.item, finding.message],
    }
    return '\n'.join(fields.get(by, itertools.chain(*fields.values())))
