"""Checks that nova-scheduler loads our filter and weigher, and gives them a say."""

from collections.abc import Iterator, Sequence
import math

from accel_lifecycle.conf import files, scheduler
from accel_lifecycle.conf.files import ServiceOptions
from accel_lifecycle.conf.scheduler import GROUP, MULTIPLIER, Plugins
from accel_lifecycle.doctor.result import Check, Result, Status
from accel_lifecycle.doctor.site import Site

SCHEDULER = Check('scheduler')

_SPREADERS = 'ram', 'cpu', 'disk'


def is_alone(site: Site) -> bool:
    """Return whether the files are a scheduler's, on a host that has no guests."""
    return _is_configured(site.scheduler_files) and not (
        any(each.settings.specs for each in site.services)
        or (site.nova and site.nova.settings.nova.mdev_types)
        or (site.nova and site.nova.options.text('DEFAULT', 'compute_driver'))
    )


def check(site: Site) -> Iterator[Result]:
    if not _is_configured(site.scheduler_files):
        return
    options = ServiceOptions(site.scheduler_files)
    plugins = Plugins.read(options)
    lines = '\n'.join(plugins.with_ours().lines())
    step = "Put these lines into the scheduler's nova.conf, and restart nova-scheduler."
    if len(plugins.lacking) == len(vars(plugins)):
        detail = (
            "With this config nova-scheduler spreads guests over the hosts' cards, "
            'which leaves no room for large sizes.'
        )
        # No scheduler may ever read a compute host's file.
        status = Status.FAIL if is_alone(site) else Status.NOTE
        yield Result(SCHEDULER.name, status, detail, step, lines)
    elif plugins.lacking:
        detail = f'Our plugin is missing from {" and ".join(plugins.lacking)}.'
        yield Result(SCHEDULER.name, Status.FAIL, detail, step, lines)
    else:
        yield from _check_loading(site.scheduler_files, plugins)
        yield from _check_weights(options)


def _is_configured(paths: Sequence[str]) -> bool:
    """Return whether they set what only Nova's control services read."""
    sections = files.read(files.with_drop_ins(paths))
    return bool(sections.get(GROUP) or sections.get('api_database'))


def _check_loading(paths: Sequence[str], plugins: Plugins) -> Iterator[Result]:
    if list(plugins.available_filters) == [scheduler.FILTER_CLASS]:
        yield SCHEDULER.fail(
            "available_filters hides Nova's filters, so nova-scheduler cannot start.",
            f'Add the line available_filters = {scheduler.NOVAS_FILTERS}',
        )
    elif rivals := list(scheduler.rivals(paths)):
        yield SCHEDULER.fail(
            f'{" ".join(rivals)} A file on the command line wins over a drop-in file.',
            'Keep only the line that names our plugin, and restart nova-scheduler.',
        )
    else:
        yield SCHEDULER.ok('nova-scheduler loads our filter and weigher.')


def _check_weights(options: ServiceOptions) -> Iterator[Result]:
    own = _number(options, MULTIPLIER, scheduler.DEFAULT_MULTIPLIER)
    spreading = sum(_number(options, f'{n}_weight_multiplier', 1) for n in _SPREADERS)
    if not math.isfinite(own):
        yield SCHEDULER.fail(
            f'{MULTIPLIER} is not a number.', f'Correct or remove it in [{GROUP}].'
        )
    elif 0 <= own <= 2 * spreading:
        yield SCHEDULER.note(
            "Nova's weighers for memory, CPUs and disk can outweigh ours, and spread "
            'guests over the cards.',
            f'To fill partly used cards first, set [{GROUP}] {MULTIPLIER} above '
            f'{2 * spreading:g}.',
        )


def _number(options: ServiceOptions, name: str, default: float) -> float:
    try:
        return float(options.text(GROUP, name, str(default)))
    except ValueError:
        return math.nan
