"""The cloud as a whole."""

from concurrent import futures
from unittest import mock

import fixtures

from accel_lifecycle.sim import cloud as sim
from accel_lifecycle.sim._runtime import broker, database
from accel_lifecycle.tests.stack.services import (
    cyborg,
    daemon,
    nova,
    placement,
    relay,
)


class Cloud(sim.Cloud):
    def __init__(self, backend):
        super().__init__(timeout=daemon.PATIENCE)
        self.backend = backend

    def reset(self):
        self._broker.purge()
        super().reset()

    def _setUp(self):
        with (
            mock.patch.object(broker, 'Broker', relay.Relay),
            mock.patch.object(database, 'SharedByThreads', fixtures.Fixture),
        ):
            super()._setUp()

    def _start_services(self):
        backend = self.backend
        self.cyborg = self.useFixture(cyborg.Cyborg(backend, self.folder, None))
        self.placement = self.useFixture(placement.Placement(backend))
        self.nova = self.useFixture(nova.Nova(backend))
        self._taps = self.cyborg.tap, self.nova.tap, self.placement.tap
        backend.keystone.add_endpoint('accelerator', f'{self.cyborg.url}/v2')
        backend.keystone.add_endpoint('compute', f'{self.nova.url}/v2.1')
        backend.keystone.add_endpoint('placement', self.placement.url)
        with futures.ThreadPoolExecutor() as pool:
            cyborg_started = pool.submit(self.cyborg._start)
            self.placement._start(self.folder)
            self.nova._start(self.folder)
            cyborg_started.result()
