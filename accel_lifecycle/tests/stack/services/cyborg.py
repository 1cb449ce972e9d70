"""Cyborg's API, conductor and agents, each in a process of its own."""

import contextlib
import sys

from oslo_config import cfg
import oslo_messaging

from accel_lifecycle.sim import cloud as sim
from accel_lifecycle.sim._runtime import config
from accel_lifecycle.tests.stack.services import api, daemon

_WAITS = "SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_current_waits'"


class Cyborg(api.Separate, sim.Cyborg):
    """``api``, ``conductor`` and the values of ``agents`` are the processes."""

    @contextlib.contextmanager
    def stalled_writes(self, table):
        """Lock a table's rows. Yield a function that tells whether Cyborg waits."""

        def is_waiting():
            return self._database.query(_WAITS)[0]['Value'] != '0'

        with self._backend.mariadb.cursor('cyborg') as cursor:
            cursor.execute('BEGIN')
            cursor.execute(f'SELECT * FROM {table} FOR UPDATE')
            yield is_waiting

    def _start(self):
        keystone, folder = self._backend.keystone, self._folder
        self._database = self._backend.mariadb.create_database('cyborg')
        credentials = keystone.users['cyborg'].credentials
        self._config = config.merge(
            self._backend.rabbitmq.options,
            {
                'DEFAULT': {'host': 'controller', 'state_path': folder},
                'api': {'api_paste_config': f'{sys.prefix}/etc/cyborg/api-paste.ini'},
                'database': self._database.options,
                'keystone_authtoken': keystone.middleware_options('cyborg'),
                'nova': credentials,
                'placement': credentials,
            },
        )
        config.write(folder / 'cyborg.conf', self._config)
        options = ['--config-file', folder / 'cyborg.conf']
        daemon.run(
            folder / 'cyborg-api.log',
            [daemon.script('cyborg-dbsync'), *options, 'upgrade'],
        )
        self._database.save()
        self._launch_api(folder / 'cyborg-api.log', 'cyborg.wsgi.api', *options)
        self.conductor = self.useFixture(
            daemon.Daemon(
                folder / 'cyborg-conductor.log',
                [daemon.script('cyborg-conductor'), *options],
            )
        )
        self.agents = {}
        self.addCleanup(self._kill_agents)
        self._transport = oslo_messaging.get_rpc_transport(
            _messaging_options(folder / 'cyborg.conf')
        )
        self.api.wait_for_port()
        self.wait_for_conductor()

    def wait_for_conductor(self):
        self.conductor.wait_until(lambda: self._listens('cyborg-conductor'))

    def _call(self, method, *args):
        """The simulated cloud asks this of its child process."""
        return getattr(self, f'_{method}')(*args)

    def _settle(self, timeout):
        """Without an FPGA to program, Cyborg's work ends with its answer."""

    def _reset(self):
        self._kill_agents()
        self._database.restore()

    def _start_agent(self, host, config_file):
        log = self._folder / f'cyborg-agent-{host}.log'
        command = [*daemon.module('agent'), '--config-file', config_file]
        agent = self.agents[host] = daemon.Daemon(log, command)
        agent.start()

    def _kill_agent(self, host):
        if host in self.agents:
            self.agents.pop(host).kill()

    def _kill_agents(self):
        for host in list(self.agents):
            self._kill_agent(host)

    def _report(self, host):
        self.agents[host].wait_until(lambda: self._listens('cyborg-agent', host))
        agent = self._client('cyborg-agent', host, daemon.PATIENCE)
        agent.call({'is_admin': True}, 'update_available_resource')

    def _listens(self, topic, host=None):
        """A service that is up answers that it has no such method."""
        try:
            self._client(topic, host, timeout=2).call({}, 'are_you_there')
        except oslo_messaging.MessagingException as error:
            return 'NoSuchMethod' in str(error)

    def _client(self, topic, host, timeout):
        target = oslo_messaging.Target(exchange='cyborg', topic=topic, server=host)
        return oslo_messaging.get_rpc_client(self._transport, target, timeout=timeout)


def _messaging_options(path):
    options = cfg.ConfigOpts()
    config.load(options, 'cyborg', path)
    return options
