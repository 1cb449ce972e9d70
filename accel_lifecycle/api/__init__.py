"""Tells who holds each accelerator, why a boot found none, and what has leaked.

These are the queries behind the ``accel-lifecycle`` commands::

    inspector = api.Inspector(openstack.connect(cloud='admin'))
    for finding in inspector.audit().findings:
        print(finding.code, finding.message)

Only the names listed here are public. Every error is an
:class:`accel_lifecycle.errors.Error`.
"""

from accel_lifecycle.api._inspector import Inspector
from accel_lifecycle.api._plan.movable import make_movable, movable_specs
from accel_lifecycle.api._results import (
    Abandonment,
    Adoption,
    Audit,
    BadName,
    Capacity,
    Card,
    Explanation,
    Finding,
    Holder,
    Holders,
    Holding,
    Host,
    Impact,
    Limit,
    Member,
    Move,
    Order,
    Page,
    Proposal,
    Reason,
    Repair,
    Replacement,
    Room,
    Server,
    Size,
    Status,
    Unchecked,
    Usage,
)

__all__ = [
    'Abandonment',
    'Adoption',
    'Audit',
    'BadName',
    'Capacity',
    'Card',
    'Explanation',
    'Finding',
    'Holder',
    'Holders',
    'Holding',
    'Host',
    'Impact',
    'Inspector',
    'Limit',
    'Member',
    'Move',
    'Order',
    'Page',
    'Proposal',
    'Reason',
    'Repair',
    'Replacement',
    'Room',
    'Server',
    'Size',
    'Status',
    'Unchecked',
    'Usage',
    'make_movable',
    'movable_specs',
]
