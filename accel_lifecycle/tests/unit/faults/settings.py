"""How hard hypothesis tries: briefly and always alike, unless asked for a long run."""

import os

import hypothesis

IS_LONG = os.environ.get('ACCEL_LIFECYCLE_LONG') == '1'


def effort(short, long, **options):
    """Settings for that many examples."""
    return hypothesis.settings(
        max_examples=long if IS_LONG else short,
        derandomize=not IS_LONG,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
        **options,
    )
