import argparse
import collections
from collections.abc import Iterator, Sequence
import contextlib
import itertools
import logging
import os
import pwd
import signal
from typing import Any

from accel_lifecycle import errors
from accel_lifecycle.cli import config, prose, query, text
from accel_lifecycle.conf import files
from accel_lifecycle.conf.files import ServiceOptions
from accel_lifecycle.conf.settings import Settings
from accel_lifecycle.host import pci_names
from accel_lifecycle.inventory import stock_drivers
from accel_lifecycle.inventory.capacity import HostInventory
from accel_lifecycle.model.address import AddressPattern
from accel_lifecycle.selftest import guests, run
from accel_lifecycle.state.selftest_results import Check, Outcome, Result

COLUMNS = 'card', 'size', 'check', 'outcome', 'detail'

_OF_A_SIZE = (
    *(Check.CREATE, Check.START, Check.REBOOT),
    *(Check.DRIVER, Check.FILL, Check.RELEASE),
)
_CELLS = {Outcome.PASSED: 'passed', Outcome.FAILED: 'FAILED', Outcome.NOT_CHECKED: '-'}
_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


class Selftest(prose.ProseLister):
    """Test this host's idle cards, by starting a throwaway guest on each size.

    Tenants are kept off those cards meanwhile. Exits with 0 if all is well, 1 if a
    check fails, and 2 if none fails but a card was not tested.
    """

    _is_stopping, _shown = False, ''

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            'address',
            nargs='?',
            default=AddressPattern(),
            type=_address,
            metavar='ADDRESS',
            help='A card, such as 0000:41:00.0. By default, every card that '
            'device_spec selects.',
        )
        parser.add_argument(
            '--restart-fabric-manager',
            action='store_true',
            help='On an idle NVSwitch board, also restart nvidia-fabricmanager.',
        )

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Any, Any]:
        prose.check_columns(parsed_args, COLUMNS)
        given = self.app.options.config_file
        self._settings = settings = config.load(given)
        host = HostInventory(settings)
        if host.control.nvml.needs_privsep:
            raise errors.DeviceError('Only root can test the cards. Use sudo.')
        usual = files.find(())
        _check_same_state(settings, usual.nova if given else ())
        nova = ServiceOptions([*usual.nova, *given])
        cyborg = ServiceOptions(files.find(given).cyborg or usual.cyborg)
        stock = stock_drivers.devices(cyborg, host.discovery().bus)
        virt_type = nova.text('libvirt', 'virt_type', 'kvm')
        with (
            guests.connect(settings.device_timeout, virt_type) as libvirt,
            self._calm(),
        ):
            self._results = found = run.Selftest(
                host=host,
                guests=libvirt,
                owner=_novas_user(nova),
                cyborgs={each.function.name for each in stock},
                may_restart_fabric=parsed_args.restart_fabric_manager,
                progress=self._show,
            ).run(parsed_args.address)
        has_failed = any(each.outcome is Outcome.FAILED for each in found)
        tested = {each.card for each in found if each.check is Check.START}
        has_gaps = not tested or any(
            each.check in (Check.IDLE, Check.OFFER, Check.CREATE)
            for each in found
            if each.outcome is Outcome.NOT_CHECKED
        )
        self.status = 1 if has_failed else 2 if has_gaps else 0
        return COLUMNS, [query.fields(each, COLUMNS) for each in found]

    def prose(self) -> Iterator[str]:
        for card, group in itertools.groupby(self._results, lambda each: each.card):
            results = list(group)
            name = pci_names.at(self._settings.sysfs_root, card)
            yield self.style.bold(self.wrap(f'{card}  {name}'))
            yield from self._sizes(results)
            for each in results:
                if not each.size or each.outcome is not Outcome.PASSED:
                    label = 'FAILED' if each.outcome is Outcome.FAILED else each.outcome
                    what = ' of '.join(filter(None, (each.check, _short(each.size))))
                    yield self.wrap(f'{what}: {each.detail}', f'  {label:13}', 15)
            yield ''
        counts = collections.Counter(each.outcome for each in self._results)
        yield ', '.join(f'{counts[outcome]} {outcome}' for outcome in Outcome) + '.'

    def _sizes(self, results: Sequence[Result]) -> Iterator[str]:
        cells = {(each.size, each.check): _CELLS[each.outcome] for each in results}
        if sizes := dict.fromkeys(each.size for each in results if each.size):
            rows = [
                [_short(size), *(cells.get((size, c), '-') for c in _OF_A_SIZE)]
                for size in sizes
            ]
            yield from self.table([['size', *_OF_A_SIZE], *rows], '  ')

    def _show(self, step: str) -> None:
        """Show the next step, unless a signal has asked for the run to end."""
        if self._is_stopping:
            raise KeyboardInterrupt
        # The count of a step that is under way is not worth a line of a log.
        stream, line = self.app.stderr, text.line(step)
        if stream.isatty():
            stream.write(f'\r{line[:79]:79}')
        elif (line := line.partition(': ')[0]) != self._shown:
            stream.write(f'{line}\n')
        self._shown = line
        stream.flush()

    @contextlib.contextmanager
    def _calm(self) -> Iterator[None]:
        """Have a signal end the run between two steps, and keep the steps' logs out."""

        def stop(number: int, frame: object) -> None:
            self._is_stopping = True

        with contextlib.ExitStack() as stack:
            for each in _SIGNALS:
                stack.callback(signal.signal, each, signal.signal(each, stop))
            if not self.app.options.debug:
                stack.callback(logging.disable, logging.root.manager.disable)
                logging.disable(logging.WARNING)
            if self.app.stderr.isatty():
                stack.callback(self.app.stderr.write, f'\r{"":79}\r')
            yield


def _short(size: str) -> str:
    return size.removeprefix('CUSTOM_').removeprefix('VGPU_')


def _address(words: str) -> AddressPattern:
    try:
        return AddressPattern.parse(words)
    except ValueError as error:
        raise argparse.ArgumentTypeError(
            f'{words!r} is not a PCI address such as 0000:41:00.0: {error}'
        ) from error


def _check_same_state(settings: Settings, novas_files: Sequence[str]) -> None:
    """Refuse a config under which nova-compute would not see our leases."""
    driver = ServiceOptions(novas_files).text('DEFAULT', 'compute_driver')
    if driver.startswith('accel_lifecycle.'):
        novas = config.load(novas_files)
        is_apart = novas.state_path.resolve() != settings.state_path.resolve()
        if is_apart and novas.sysfs_root == settings.sysfs_root:
            raise errors.ConfigError(
                f'nova-compute has its state in {novas.state_path}, and would give '
                'these cards to tenants meanwhile. Set that state_path in the file.'
            )


def _novas_user(nova: ServiceOptions) -> tuple[int, int] | None:
    """Return the owner of Nova's own state folder, or else the user nova."""
    with contextlib.suppress(OSError, ValueError):
        status = os.stat(nova.text('DEFAULT', 'state_path'))
        return status.st_uid, status.st_gid
    with contextlib.suppress(KeyError):
        user = pwd.getpwnam('nova')
        return user.pw_uid, user.pw_gid
    return None
