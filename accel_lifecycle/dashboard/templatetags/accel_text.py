"""Shows text exactly as it was typed."""

import re

from django import template
from django.utils import html

register = template.Library()


def as_typed(text: str) -> str:
    """Return the text as HTML, with an empty element inside each ``{$`` and ``$}``.

    AngularJS evaluates what stands between those, so Horizon's escaping rewrites them.
    Split in two, they mean nothing to either.
    """
    pieces = re.split(r'(?<={)(?=\$)|(?<=\$)(?=})', text)
    safe: str = html.format_html_join('', '{}<span></span>', zip(pieces))
    return safe


register.filter(as_typed)
