"""kill -9 for the code under test, between any two of its lasting changes."""

import contextlib
import os
from unittest import mock

from accel_lifecycle.host import attribute


class Killed(BaseException):
    pass


class Killer:
    """Counts the changes to state files, libvirt and sysfs, and stops at one.

    Python still runs ``finally`` blocks where a killed process would not, so once
    killed, every further change is refused as well.
    """

    def __init__(self, hypervisor):
        self._hypervisor = hypervisor
        #: The changes that were let through in the last run.
        self.steps = []
        self.has_killed = False

    @contextlib.contextmanager
    def after(self, count):
        """Let that many changes through, then end the block."""
        self.steps, self.has_killed = [], False

        def step(what):
            if len(self.steps) == count:
                self.has_killed = True
                raise Killed
            self.steps.append(what)

        def guard(function):
            def guarded(path, *args):
                step(os.path.basename(path))
                function(path, *args)

            return guarded

        def replace(source, target, real=os.replace):
            # The simulated kernel renames files too.
            is_state = str(target).endswith('.json')
            (guard(real) if is_state else real)(source, target)

        with (
            mock.patch.object(self._hypervisor, 'before_change', step),
            mock.patch.object(attribute, 'write', guard(attribute.write)),
            mock.patch.object(os, 'replace', replace),
            contextlib.suppress(Killed),
        ):
            yield
