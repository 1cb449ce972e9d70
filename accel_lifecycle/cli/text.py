"""Text from users and devices, made safe to show."""


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return ''.join(
        char if char.isprintable() or char == '\n' else ascii(char)[1:-1]
        for char in text
    )


def cell(text: str, formatter: str) -> str:
    """Text for one of cliff's formats. JSON and YAML do their own escaping."""
    if formatter in ('json', 'yaml'):
        return text
    text = printable(text).replace('\n', r'\n')
    # A spreadsheet would take these for the start of a formula.
    is_formula = formatter == 'csv' and text.lstrip().startswith(('=', '+', '-', '@'))
    return f"'{text}" if is_formula else text
