"""Defines the page's three tables."""

from django.utils import html
from django.utils.translation import gettext_lazy as _
from horizon import tables
from horizon.templatetags import sizeformat

from accel_lifecycle.dashboard.tenant.overview import FlavorRow, LimitRow

_MARKS = {
    True: 'fa-check text-success',
    False: 'fa-times text-danger',
    None: 'fa-question',
}


def _used(row: LimitRow) -> object:
    return _('Not known') if row.used is None else str(row.used)


def _limit(row: LimitRow) -> object:
    if row.limit is None:
        return _('Not known')
    return _('No limit') if row.limit < 0 else str(row.limit)


def _verdict(row: FlavorRow) -> object:
    mark = _MARKS[row.can_start]
    return html.format_html('<span class="fa fa-fw {}"></span> {}', mark, row.verdict)


class Servers(tables.DataTable):
    server = tables.Column(
        'name', verbose_name=_('Instance'), link='horizon:project:instances:detail'
    )
    accelerators = tables.Column('accelerators', verbose_name=_('Accelerators'))
    flavor = tables.Column('flavor', verbose_name=_('Flavor'))
    status = tables.Column('status', verbose_name=_('Status'))

    class Meta:
        name = 'servers'
        footer = False


class Limits(tables.DataTable):
    resource = tables.Column('name', verbose_name=_('Resource'))
    used = tables.Column(_used, verbose_name=_('Used'))
    limit = tables.Column(_limit, verbose_name=_('Limit'))
    flavors = tables.Column('flavors', verbose_name=_('Flavors That Use It'))

    class Meta:
        name = 'limits'
        footer = False


class Flavors(tables.DataTable):
    flavor = tables.Column('name', verbose_name=_('Flavor'))
    accelerators = tables.Column('accelerators', verbose_name=_('Accelerators'))
    vcpus = tables.Column('vcpus', verbose_name=_('VCPUs'))
    ram = tables.Column(
        'ram',
        verbose_name=_('RAM'),
        filters=[sizeformat.mb_float_format],
        attrs={'data-type': 'size'},
    )
    verdict = tables.Column(_verdict, verbose_name=_('Can Start Now'))

    class Meta:
        name = 'flavors'
        footer = False
