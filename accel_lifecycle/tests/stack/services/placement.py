"""Placement in a process of its own."""

from accel_lifecycle.sim import cloud as sim
from accel_lifecycle.sim._runtime import config
from accel_lifecycle.tests.stack.services import api, daemon


class Placement(api.Separate, sim.Placement):
    def _start(self, folder):
        self._database = self._backend.mariadb.create_database('placement')
        path, log = folder / 'placement.conf', folder / 'placement.log'
        config.write(
            path,
            {
                'keystone_authtoken': self._backend.keystone.middleware_options('nova'),
                'placement_database': self._database.options,
            },
        )
        manage = [daemon.script('placement-manage'), '--config-file', path]
        daemon.run(log, [*manage, 'db', 'sync'])
        self._launch_api(log, 'placement.wsgi.api', OS_PLACEMENT_CONFIG_DIR=folder)
        self.api.wait_for_port()
        self._database.save()
