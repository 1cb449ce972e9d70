"""``demo --dashboard``: Horizon with our panel, in a process of its own."""

from collections.abc import Callable, Iterator
import contextlib
import os
import socket
import subprocess
import sys
import time
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

import webob

from accel_lifecycle.sim import cloud as sim
from accel_lifecycle.sim.cloud import _web, operator


@contextlib.contextmanager
def running(cloud: sim.Cloud, checkpoint: Callable[[], None]) -> Iterator[str]:
    """Give its URL, once it listens."""
    (folder := cloud.folder / 'horizon').mkdir()
    neutron = cloud.useFixture(_web.Api())
    neutron.app, cloud._catalog['network'] = _empty_neutron, neutron.url
    with socket.create_server((_web.LOOPBACK, 0)) as probe:
        address = probe.getsockname()
    environment = os.environ | {
        'DJANGO_SETTINGS_MODULE': f'{__package__}.horizon_settings',
        'ACCEL_LIFECYCLE_DEMO_FOLDER': str(folder),
        'ACCEL_LIFECYCLE_DEMO_KEYSTONE': f'{cloud._catalog["identity"]}/v3',
        'OS_CLIENT_CONFIG_FILE': str(operator.write_clouds_yaml(cloud)),
    }
    with (folder / 'log').open('w') as log, contextlib.ExitStack() as children:

        def manage(*words: str) -> subprocess.Popen[bytes]:
            command = [sys.executable, '-m', 'django', *words]
            child = subprocess.Popen(
                command, env=environment, cwd=folder, stdout=log, stderr=log
            )
            children.enter_context(child)
            children.callback(child.kill)
            return child

        failed = manage('collectstatic', '--noinput', '--link').wait()
        server = manage(
            'runserver', '--noreload', '--insecure', '{}:{}'.format(*address)
        )
        while not _listens(address):
            checkpoint()
            if failed or server.poll() is not None:
                said = (folder / 'log').read_text()[-2000:]
                raise RuntimeError(f'Horizon did not start. Its last words: {said}')
            time.sleep(0.2)
        yield 'http://{}:{}/admin/accelerators/'.format(*address)


def _empty_neutron(environ: WSGIEnvironment, start_response: StartResponse) -> Any:
    """List nothing of any kind. With no Neutron at all, a server's page fails."""
    request, response = webob.Request(environ), webob.Response(status=404)
    match request.method, request.path.strip('/').split('/'):
        case 'GET', [''] | ['v2.0']:
            links = [{'rel': 'self', 'href': f'{request.host_url}/v2.0/'}]
            version = {'id': 'v2.0', 'status': 'CURRENT', 'links': links}
            response = webob.Response(json={'versions': [version]})
        case 'GET', ['v2.0', kind]:
            response = webob.Response(json={kind.replace('-', '_'): []})
    return response(environ, start_response)


def _listens(address: tuple[str, int]) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0
