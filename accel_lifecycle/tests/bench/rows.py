"""Results, their targets, and the table of them."""

from collections.abc import Callable
import dataclasses


@dataclasses.dataclass(frozen=True)
class Target:
    text: str
    #: Takes the baseline and our figure.
    holds: Callable[[float, float], bool]


def times_less(factor):
    return Target(f'1/{factor} or less', lambda base, ours: ours * factor <= base)


def times_at_most(factor):
    return Target(f'{factor} times at most', lambda base, ours: ours <= base * factor)


def added_under(amount, unit):
    return Target(
        f'under {amount} {unit} more', lambda base, ours: ours < base + amount
    )


def at_most(amount, unit):
    return Target(f'{amount} {unit} at most', lambda base, ours: ours <= amount)


NO_MORE = Target('no more', lambda base, ours: ours <= base)


@dataclasses.dataclass(frozen=True)
class Row:
    measure: str
    unit: str
    #: Stock's figure, unless ``measure`` names another.
    baseline: float
    measured: float
    target: Target | None = None

    def cells(self):
        pair = self.baseline, self.measured
        verdict = ('', '')
        if self.target:
            verdict = self.target.text, 'yes' if self.target.holds(*pair) else 'NO'
        return (
            self.measure,
            *(f'{_number(each)} {self.unit}'.strip() for each in pair),
            _ratio(*pair),
            *verdict,
        )


def table(rows):
    """In Markdown, as the manual has it."""
    lines = [('Measure', 'Baseline', 'Measured', 'Ratio', 'Target', 'Met')]
    lines += [row.cells() for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ['-' * width for width in widths])
    return '\n'.join(
        f'| {" | ".join(map(str.ljust, line, widths))} |' for line in lines
    )


def _number(value):
    return f'{value:,.0f}' if value >= 100 else f'{value:.3g}'


def _ratio(baseline, measured):
    if not baseline or not measured:
        return ''
    if measured * 2 < baseline:
        return f'1/{baseline / measured:.1f}'
    return f'{measured / baseline:.2f}'
