"""The one system call through which we change sysfs."""

import os


def write(path: str, text: str) -> None:
    """Write to a sysfs attribute, exactly once.

    A buffered file would report the kernel's error only when it is closed, and
    repeat a failed write then. O_CREAT would turn "gone" into EACCES.
    """
    descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC)
    try:
        os.write(descriptor, text.encode())
    finally:
        os.close(descriptor)
