"""Has the options of nova-scheduler that load our filter and weigher."""

from collections.abc import Iterator, Sequence
import dataclasses

from oslo_config import cfg

from accel_lifecycle.conf import files
from accel_lifecycle.conf.files import ServiceOptions

GROUP = 'filter_scheduler'
#: The name of our option, and of the key with which an aggregate overrides it.
MULTIPLIER = 'accelerator_weight_multiplier'
DEFAULT_MULTIPLIER = 10.0

FILTER = 'AcceleratorFilter'
FILTER_CLASS = f'accel_lifecycle.scheduler.{FILTER}'
WEIGHER_CLASS = 'accel_lifecycle.scheduler.AcceleratorWeigher'

# The defaults of Nova 31 to 34.
NOVAS_FILTERS = 'nova.scheduler.filters.all_filters'
NOVAS_ENABLED = (
    'ComputeFilter',
    'ComputeCapabilitiesFilter',
    'ImagePropertiesFilter',
    'ServerGroupAntiAffinityFilter',
    'ServerGroupAffinityFilter',
)

OPTS = [
    cfg.FloatOpt(
        MULTIPLIER,
        default=DEFAULT_MULTIPLIER,
        help="How much AcceleratorWeigher counts beside Nova's weighers, which spread "
        'servers at 1.0 each. A positive value fills partly used cards and hosts '
        'first, a negative one spreads, and either keeps plain servers off free '
        'cards. An aggregate can override it with a key of the same name.',
    )
]


def register_opts(conf: cfg.ConfigOpts) -> None:
    conf.register_opts(OPTS, group=GROUP)


def rivals(paths: Sequence[str]) -> Iterator[str]:
    """Name each file whose line would leave ours out, if that file is read last."""
    for path in files.with_drop_ins(paths):
        given = files.read([path]).get(GROUP, {})
        for option, ours in (
            ('enabled_filters', FILTER),
            ('weight_classes', WEIGHER_CLASS),
        ):
            if option in given and ours not in given[option][-1]:
                yield f'{path} sets {option} without our plugin.'


@dataclasses.dataclass(frozen=True)
class Plugins:
    """Lists the filters and weighers that a scheduler loads."""

    available_filters: Sequence[str] = (NOVAS_FILTERS,)
    enabled_filters: Sequence[str] = NOVAS_ENABLED
    weight_classes: Sequence[str] = ('nova.scheduler.weights.all_weighers',)

    @classmethod
    def read(cls, options: ServiceOptions) -> 'Plugins':
        return cls(
            options.lines(GROUP, 'available_filters') or cls.available_filters,
            options.items(GROUP, 'enabled_filters') or cls.enabled_filters,
            options.items(GROUP, 'weight_classes') or cls.weight_classes,
        )

    @property
    def lacking(self) -> list[str]:
        """Return the options that do not name ours."""
        own = FILTER_CLASS, FILTER, WEIGHER_CLASS
        listed = zip(vars(self).items(), own, strict=True)
        return [option for (option, names), ours in listed if ours not in names]

    def with_ours(self) -> 'Plugins':
        return Plugins(
            list(dict.fromkeys([*self.available_filters, FILTER_CLASS])),
            list(dict.fromkeys([*self.enabled_filters, FILTER])),
            list(dict.fromkeys([*self.weight_classes, WEIGHER_CLASS])),
        )

    @property
    def options(self) -> dict[str, list[str]]:
        """Return the values of each option, one for each line that it takes."""
        return {
            'available_filters': [*self.available_filters],
            'enabled_filters': [','.join(self.enabled_filters)],
            'weight_classes': [','.join(self.weight_classes)],
        }

    def lines(self) -> list[str]:
        lines = (
            f'{name} = {v}' for name, values in self.options.items() for v in values
        )
        return [f'[{GROUP}]', *lines]
