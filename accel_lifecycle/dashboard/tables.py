from typing import Any
from urllib import parse

from django import urls
from django.template import loader
from django.utils import html
from django.utils.translation import gettext_lazy as _
from horizon import tables

from accel_lifecycle import api
from accel_lifecycle.dashboard.rows import Row


class Drain(tables.LinkAction):
    name = 'drain'
    verbose_name = _('Drain')
    url = 'horizon:admin:accelerators:drain'
    classes = ('ajax-modal',)

    def allowed(self, request: Any, row: Row) -> bool:
        return _is_known(row) and not all(part.drain_reason for part in row.parts)


class Undrain(tables.LinkAction):
    name = 'undrain'
    verbose_name = _('Undrain')
    url = 'horizon:admin:accelerators:undrain'
    classes = ('ajax-modal',)

    def allowed(self, request: Any, row: Row) -> bool:
        return _is_known(row) and any(part.drain_reason for part in row.parts)


class Retry(tables.LinkAction):
    name = 'retry'
    verbose_name = _('Check Again')
    url = 'horizon:admin:accelerators:retry'
    classes = ('ajax-modal',)

    def allowed(self, request: Any, row: Row) -> bool:
        return any(p.condition == 'faulty' and not p.drain_reason for p in row.parts)


def _is_known(row: Row) -> bool:
    return row.card is not None and 'condition' not in row.card.unknown


class CardFilter(tables.FilterAction):
    filter_type = 'server'
    filter_choices = (
        ('host', _('Host'), True),
        ('address', _('Card Address'), True),
        ('model', _('Model'), True),
        ('size', _('Room for Size'), True),
        ('condition', _('Condition'), True, _('faulty, drained or resetting')),
        ('server', _('Server Name or ID'), True),
    )


class FindingFilter(tables.FilterAction):
    filter_type = 'server'
    filter_choices = (
        ('text', _('Any Text'), True),
        ('code', _('Finding'), True, _('such as faulty-card')),
        ('host', _('Host'), True),
        ('server', _('Server Name or ID'), True),
        ('project', _('Project'), True),
    )


def _part(name: str) -> Any:
    """Return a column that a template renders, which keeps every name as text."""
    return lambda row: loader.render_to_string(
        f'accel_lifecycle/_{name}.html', {'row': row}
    )


def _link(page: str, words: object, **query: str) -> str:
    url = urls.reverse(f'horizon:admin:accelerators:{page}')
    link: str = html.format_html(
        '<a href="{}?{}">{}</a>', url, parse.urlencode(query), words
    )
    return link


def _host(name: str) -> str:
    return name and _link('index', name, host=name)


class Table(tables.DataTable):
    #: The queries of the pages before and after this one.
    previous = following = ''
    #: A service has failed, so that no rows do not mean that there are none.
    is_incomplete = False

    def get_prev_pagination_string(self) -> str:
        return self.previous

    def get_pagination_string(self) -> str:
        return self.following

    def get_empty_message(self) -> Any:
        if self.is_incomplete:
            return _('Unknown. See the warning above.')
        return super().get_empty_message()


class Cards(Table):
    host = tables.Column(_part('host'), verbose_name=_('Host'))
    card = tables.Column(_part('card'), verbose_name=_('Card'))
    cells = tables.Column(_part('cells'), verbose_name=_('Cells'), sortable=False)
    room = tables.Column(_part('room'), verbose_name=_('Room For'), sortable=False)
    holders = tables.Column(_part('holders'), verbose_name=_('Holders'), sortable=False)
    condition = tables.Column(_part('condition'), verbose_name=_('Condition'))

    def get_object_display(self, row: Row) -> str:
        return row.id

    class Meta:
        name = 'cards'
        verbose_name = _('Cards')
        table_actions = (CardFilter,)
        row_actions = (Drain, Undrain, Retry)
        multi_select = False


class _Rooms(Table):
    def get_object_id(self, room: api.Room) -> str:
        place = room.zone, room.host
        return '/'.join([*place, room.kind, room.name, room.owner, room.resource_class])


class Capacity(_Rooms):
    zone = tables.Column('zone', verbose_name=_('Availability Zone'))
    kind = tables.Column('kind', verbose_name=_('Kind'))
    name = tables.Column('name', verbose_name=_('Name'))
    models = tables.Column(lambda room: ', '.join(room.models), verbose_name=_('Model'))
    resource_class = tables.Column('resource_class', verbose_name=_('Resource Class'))
    owner = tables.Column('owner', verbose_name=_('Owner'))
    free = tables.Column('free', verbose_name=_('Can Start'))
    competes = tables.Column(
        lambda room: _('Yes') if room.competes else _('No'),
        verbose_name=_('Shares a Pool'),
    )
    hosts = tables.Column(
        lambda room: (
            _link(
                'hosts',
                _('Hosts'),
                **{
                    key: getattr(room, key) for key in ('zone', 'kind', 'name', 'owner')
                },
            )
            if room.free
            else ''
        ),
        verbose_name=_('Where'),
        sortable=False,
    )

    class Meta:
        name = 'capacity'
        verbose_name = _('Capacity')
        table_actions = (tables.NameFilterAction,)
        multi_select = False


class Hosts(_Rooms):
    host = tables.Column(lambda room: _host(room.host), verbose_name=_('Host'))
    zone = tables.Column('zone', verbose_name=_('Availability Zone'))
    models = tables.Column(lambda room: ', '.join(room.models), verbose_name=_('Model'))
    free = tables.Column('free', verbose_name=_('Can Start'))

    class Meta:
        name = 'hosts'
        verbose_name = _('Hosts')
        multi_select = False


class Findings(Table):
    code = tables.Column('code', verbose_name=_('Finding'), classes=('nowrap-col',))
    host = tables.Column(lambda each: _host(each.host), verbose_name=_('Host'))
    card = tables.Column('card', verbose_name=_('Card'), classes=('accel-text',))
    servers = tables.Column(_part('servers'), verbose_name=_('Servers'))
    message = tables.Column('message', verbose_name=_('What'), classes=('word-wrap',))
    next_step = tables.Column(
        'next_step', verbose_name=_('Next Step'), classes=('word-wrap',)
    )

    def get_object_id(self, finding: api.Finding) -> str:
        return f'{finding.code}/{finding.item}/{finding.card}'

    def get_object_display(self, finding: api.Finding) -> str:
        return finding.code

    class Meta:
        name = 'findings'
        verbose_name = _('Findings')
        table_actions = (FindingFilter,)
        multi_select = False
