"""Lets nova-api check the extra spec of a movable flavor."""

from typing import Any

from nova.api.validation.extra_specs import base

from accel_lifecycle.model import flavor


def register() -> list[Any]:
    return [
        base.ExtraSpecValidator(
            name=flavor.MOVABLE_PROFILE,
            description='The Cyborg device profile of a server that can be resized '
            "and migrated. The flavor must ask for the profile's resources and traits.",
            value={
                'type': str,
                'description': 'The name of a device profile.',
                'pattern': '[a-zA-Z0-9_-]{1,255}',
            },
        )
    ]
