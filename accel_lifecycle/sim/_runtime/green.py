"""What the processes of :mod:`.process` need when eventlet runs their threads."""

import contextlib
import contextvars
import sys
from typing import Any

import fixtures


def is_patched() -> bool:
    patcher = sys.modules.get('eventlet.patcher')
    return bool(patcher and patcher.is_monkey_patched('thread'))


class Isolation(fixtures.Fixture):
    """Keep a green thread in its process, and let it die without the others."""

    def _setUp(self) -> None:
        if not is_patched():
            return
        from eventlet.greenthread import GreenThread

        create, main = GreenThread.__init__, GreenThread.main

        def create_in_same_process(thread: Any, parent: Any) -> None:
            create(thread, parent)
            thread.gr_context = contextvars.copy_context()

        def main_until_reaped(*args: Any) -> None:
            # eventlet would pass this on to the main thread.
            with contextlib.suppress(SystemExit):
                main(*args)

        self.useFixture(
            fixtures.MockPatchMultiple(
                GreenThread, __init__=create_in_same_process, main=main_until_reaped
            )
        )
