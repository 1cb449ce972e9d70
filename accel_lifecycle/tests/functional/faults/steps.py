"""The outside calls and device steps of an operation: recording and failing them."""

import collections
import contextlib
import dataclasses
import errno
import io
import os
import pathlib
import re
import sys
import threading
from unittest import mock

import requests

import accel_lifecycle
from accel_lifecycle.compute.providers import publisher
from accel_lifecycle.host import attribute
from accel_lifecycle.sim._runtime import process
from accel_lifecycle.tests.functional import kinds

# isort: split
from nova.virt.libvirt import driver as novas_driver

from accel_lifecycle.compute.nova import suspends

CYBORG, PLACEMENT, LIBVIRT = 'cyborg', 'placement', 'libvirt'
#: Cyborg's job that takes a handle, a write to a state file, and one to sysfs.
BIND, STATE, SYSFS = 'bind', 'state', 'sysfs'
HTTP = (CYBORG, PLACEMENT)

#: Nova's API, conductor and scheduler.
CONTROLLER = 'controller'
SOURCE, DESTINATION = 'source', 'destination'

#: The step fails, one time.
ONCE = 'once'
#: The step takes effect, and its caller is told that it failed.
LOST = 'lost'
#: A web server answers in the service's place, one time.
PAGE_404, PAGE_200 = 'page404', 'page200'
#: The step fails until the operation ends. ``Step.brings_down`` says what else does.
LASTING = 'lasting'

_UUID = re.compile(r'[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}')
_LIBVIRT_READS = re.compile(
    r'(list|lookup|nodeDeviceLookup)|\w+\.(XMLDesc|info|is|has|list|vcpus|jobStats)'
)
_PACKAGE = os.path.dirname(accel_lifecycle.__file__)
_NOT_PRODUCT = (f'{_PACKAGE}/sim/', f'{_PACKAGE}/tests/')
_OUR_DRIVER = f'{_PACKAGE}/compute/driver.py'
_OUR_WRAPPERS = _OUR_DRIVER, f'{_PACKAGE}/compute/nova/tracker_claims.py'
# It also makes calls of its own, from other methods.
_OUR_ATTACH = suspends.DefinedGuest.attach_device.__code__
_NOVAS_CALLERS = re.compile(r'/nova/(api|compute|conductor|virt/libvirt/driver)')


@dataclasses.dataclass(frozen=True)
class Step:
    """Equal in every run of an operation. Nova's are equal under either driver."""

    #: Where it happens: CONTROLLER, SOURCE or DESTINATION. A bind job has no role.
    role: str
    service: str
    #: Without the UUIDs, which differ from run to run.
    call: str
    #: Whether our code takes it, and not Nova's.
    ours: bool
    #: The functions that led to it.
    callers: tuple[str, ...]
    #: How often they have taken it before.
    repeat: int = 0

    def __str__(self):
        maker = 'ours' if self.ours else 'novas'
        return '.'.join(filter(None, (self.role, maker, self.service, self.call)))

    @property
    def changes(self):
        if self.service == LIBVIRT:
            return not _LIBVIRT_READS.match(self.call)
        return not self.call.startswith('GET')

    def brings_down(self, other):
        """Whether a lasting failure of this step fails the other as well.

        An API is down for everyone. A host's libvirt is down if it cannot even be
        read; if it refuses a change, as for a bad card, it refuses only that.
        """
        if self.service != other.service:
            return False
        if self.service in HTTP:
            return True
        if self.service == LIBVIRT and self.changes and self.call != other.call:
            return False
        return self.role == other.role


@dataclasses.dataclass(frozen=True)
class Fault:
    step: Step
    mode: str
    #: Strike at any step with that role, service and call, whoever takes it.
    by_call: bool = False
    #: The step whose lasting failure this one continues, if it is another.
    begun_by: Step | None = None
    #: Where an outage begins in a run that never takes the step.
    later: tuple[Step, ...] = dataclasses.field(default=(), compare=False)

    def strikes(self, step):
        if self.by_call:
            return dataclasses.astuple(step)[:3] == dataclasses.astuple(self.step)[:3]
        return step == self.step or step in self.later


class Injector:
    """Lists the steps that are taken while it is entered, and fails some.

    :param source: The server's host. With None, it is the first to take a step.
    """

    def __init__(self, cloud, source, bystanders, faults=()):
        self.steps = []
        #: The faults whose step was reached.
        self.struck = []
        self._cloud = cloud
        self._source = source
        self._bystanders = {server.uuid for server in bystanders}
        self._faults = faults
        self._repeats = collections.Counter()
        self._novas_last_change = {}
        self._lock = threading.Lock()
        self._patches = contextlib.ExitStack()

    def __enter__(self):
        # Nova's calls wait for the resets here, so those must not wait for Nova.
        self._patch(publisher, '_NOVAS_TURN', 0)
        self._watch_http()
        self._watch_files()
        self._watch_tap(self._cloud.cyborg.binds, BIND, None)
        for host in self._cloud.hosts.values():
            self._watch_tap(host.libvirt.tap, LIBVIRT, host)
        return self

    def __exit__(self, *exc_info):
        self._patches.close()

    def _patch(self, owner, name, replacement):
        self._patches.enter_context(mock.patch.object(owner, name, replacement))

    def _watch_http(self):
        send = requests.adapters.HTTPAdapter.send
        urls = {CYBORG: self._cloud.cyborg.url, PLACEMENT: self._cloud.placement.url}

        def watched(adapter, request, **options):
            mode = None
            for service, url in urls.items():
                if f'{request.url}/'.startswith(f'{url}/'):
                    call = request.method + request.path_url.partition('?')[0]
                    mode = self._take(self._calling_host(), service, call)
            if mode is None:
                return send(adapter, request, **options)
            if mode == LOST:
                send(adapter, request, **options).close()
                raise requests.ConnectionError('Connection reset by peer')
            return _page(request, {PAGE_404: 404, PAGE_200: 200}.get(mode, 503))

        self._patch(requests.adapters.HTTPAdapter, 'send', watched)

    def _watch_tap(self, tap, service, host):
        original = tap.call

        @contextlib.contextmanager
        def watched(text):
            name, _, subject = text.partition(' ')
            if service == BIND:
                name = 'job'
            elif subject in self._bystanders:
                name += '.bystander'
            error = tap._failure('injected failure')
            with _failing(self._take(host, service, name), error), original(text):
                yield

        self._patch(tap, 'call', watched)

    def _watch_files(self):
        replace, write = os.replace, attribute.write

        def guard(path, service, folder_of):
            path = pathlib.Path(path)
            for host in self._cloud.hosts.values():
                if path.is_relative_to(folder_of(host)):
                    error = OSError(errno.EIO, os.strerror(errno.EIO))
                    return _failing(self._take(host, service, path.name), error)
            return contextlib.nullcontext()

        def watched_replace(scratch, path, **options):
            with guard(path, STATE, lambda host: host.state_path):
                replace(scratch, path, **options)

        def watched_write(path, text):
            with guard(path, SYSFS, lambda host: host.machine.sysfs_root):
                write(path, text)

        self._patch(os, 'replace', watched_replace)
        self._patch(attribute, 'write', watched_write)

    def _calling_host(self):
        owner = process.current()
        return owner and self._cloud.hosts[owner.name.partition('@')[2]]

    def _take(self, host, service, call):
        """Record a step, and return the way in which it must fail, if any."""
        ours, callers = _callers()
        call = _UUID.sub('UUID', call)
        if service in HTTP and not ours:
            # So a reset's steps come at the same point among Nova's in every run.
            kinds.wait_for_resets()
        with self._lock:
            self._source = self._source or host
            role = SOURCE if host is self._source else DESTINATION
            role = role if host else '' if service == BIND else CONTROLLER
            if ours:
                # We call libvirt from threads whose stacks do not say when or why.
                callers += (self._novas_last_change.get(role, ''),)
            first = Step(role, service, call, ours, callers)
            step = dataclasses.replace(first, repeat=self._repeats[first])
            self._repeats[first] += 1
            self.steps.append(step)
            if service == LIBVIRT and step.changes and not ours:
                self._novas_last_change[role] = call

            for fault in self._faults:
                if fault not in self.struck:
                    if fault.strikes(step):
                        self.struck.append(fault)
                        return fault.mode
                elif fault.mode == LASTING and (
                    fault.begun_by or fault.step
                ).brings_down(step):
                    return LASTING
        return None


def _callers():
    """Our driver and our claims only pass Nova's calls on, so they stay Nova's."""
    ours, novas = [], []
    is_ours = None
    frame = sys._getframe()
    while frame := frame.f_back:
        path, name = frame.f_code.co_filename, frame.f_code.co_name
        if path.startswith(_PACKAGE) and not path.startswith(_NOT_PRODUCT):
            is_wrapper = path in _OUR_WRAPPERS or frame.f_code is _OUR_ATTACH
            is_ours = not is_wrapper if is_ours is None else is_ours
            ours.append(name)
            if path == _OUR_DRIVER and hasattr(novas_driver.LibvirtDriver, name):
                novas.append(name)
        elif _NOVAS_CALLERS.search(path):
            novas.append(name)
    # An override and the method that it calls count as one.
    return bool(is_ours), tuple(ours if is_ours else dict.fromkeys(novas))


@contextlib.contextmanager
def _failing(mode, error):
    if mode not in (None, LOST):
        raise error
    yield
    if mode:
        raise error


def _page(request, status):
    response = requests.Response()
    response.request, response.url, response.status_code = request, request.url, status
    response.headers['Content-Type'] = 'text/html'
    response.raw = io.BytesIO(f'<html><body><h1>{status}</h1></body></html>'.encode())
    return response
