"""``accel-lifecycle inventory``"""

import argparse
from collections.abc import Iterator
from typing import Any

from cliff import columns, lister

from accel_lifecycle.cli import config, text
from accel_lifecycle.conf.settings import Settings
from accel_lifecycle.lifecycle import inventory, survey
from accel_lifecycle.lifecycle.ledger import Ledger
from accel_lifecycle.lifecycle.notes import Notes
from accel_lifecycle.lifecycle.reports import Reports
from accel_lifecycle.model.offer import provider_name

COLUMNS = ('name', 'address', 'resource_class', 'total', 'reserved', 'traits', 'reason')


class _Traits(columns.FormattableColumn[list[str]]):
    def human_readable(self) -> str:
        return '\n'.join(self._value)


class Inventory(lister.Lister):
    """Show what this host offers through Cyborg, and what it holds back."""

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Any, Any]:
        settings = config.load(self.app.options.config_file)
        formatter = parsed_args.formatter
        rows = []
        for address, resource_class, total, reserved, traits, reason in sorted(
            _rows(settings)
        ):
            listed = sorted(traits)
            rows.append(
                (
                    text.cell(provider_name(settings.host, address), formatter),
                    str(address),
                    resource_class,
                    total,
                    reserved,
                    ' '.join(listed)
                    if formatter in ('csv', 'value')
                    else _Traits(listed),
                    text.cell(reason, formatter),
                )
            )
        return COLUMNS, rows


def _rows(settings: Settings) -> Iterator[tuple[Any, ...]]:
    # A copy, since only the services write to their folders.
    notes = {
        **Notes(settings.state_path / 'agent'),
        **Notes(settings.state_path / 'compute'),
    }
    look = survey.Survey(settings, survey.load_kinds(settings, notes))
    stocks = {
        s.offer.address: s for s in inventory.take(look, Ledger(settings.state_path))
    }

    # The agent goes on reporting a card that is missing or faulty, all of it held back.
    reports = Reports(settings)
    for address, report in reports.read().items():
        stock = stocks.get(address)
        reason = stock.reason if stock and stock.offer.withheld else ''
        if reports.is_incomplete(report, look):
            reason = (
                'The card, or one of its unit, has left the bus. Check the hardware.'
            )
            for member in report.members:
                stocks.pop(member.address, None)
        if reason:
            stocks.pop(address, None)
            total = report.total
            yield address, report.resource_class, total, total, report.traits, reason

    for address, stock in stocks.items():
        offer = stock.offer
        yield (
            address,
            offer.resource_class,
            offer.total,
            stock.reserved,
            offer.traits,
            stock.reason,
        )
