"""The SQL statements that Cyborg runs when the usual host reports nothing new."""

from accel_lifecycle.tests.bench import hosts, rows

SIDE = f'{__package__}.cyborg_side'
PATIENT = {'DEFAULT': {'rpc_response_timeout': 600}}


def measure(cloud):
    host = cloud.add_host(*hosts.cards(), device_spec=[hosts.SPEC], cyborg_conf=PATIENT)
    ours = _statements(cloud, host)

    # Each side has the database to itself.
    cloud.reset()
    cloud.cyborg.patch(f'{SIDE}:own_driver')
    host = cloud.add_host(*hosts.cards(), stock=True, start=False)
    options = hosts.stock_options(hosts.TYPE, hosts.vfs(host.machine))
    host.configure(drivers=['nvidia_gpu_driver'], cyborg_conf=options | PATIENT)
    host.start()
    stock = _statements(cloud, host)
    yield rows.Row('An unchanged report', 'SQL', stock, ours, rows.times_less(50))


def _statements(cloud, host):
    cloud.cyborg.patch(f'{SIDE}:counting_statements')
    before = cloud.cyborg.run(f'{SIDE}:statements')
    host.report()
    cloud.settle()
    return cloud.cyborg.run(f'{SIDE}:statements') - before
