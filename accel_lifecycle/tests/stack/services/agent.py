"""cyborg-agent on a simulated machine. It takes the real command's arguments."""

import cyborg.cmd.agent

# isort: split
from oslo_service import periodic_task

from accel_lifecycle.sim._runtime import uevents

if __name__ == '__main__':
    # One report at start-up, and then none that a test has not caused.
    periodic_task.DEFAULT_INTERVAL = 24 * 3600
    with uevents.PerHost():
        cyborg.cmd.agent.main()
