from django.utils.translation import gettext_lazy as _
import horizon


class Accelerators(horizon.Panel):
    name = _('Accelerators')
    slug = 'accelerators'
    permissions = ('openstack.services.compute',)
