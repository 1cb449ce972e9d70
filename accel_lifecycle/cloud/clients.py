"""Clients of the services that use the caller's own connection."""

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent import futures
import functools
import threading
import time
from typing import TYPE_CHECKING, Any, TypeVar
from urllib import parse

from accel_lifecycle import errors
from accel_lifecycle.cloud.service import Outage, Reply, Service, roles_of

if TYPE_CHECKING:
    from openstack.connection import Connection as Connection
else:
    # The SDK is slow to import, and a host command may have no use for it.
    Connection = object

T = TypeVar('T')
R = TypeVar('R')

#: Called with what is being read, how much is done, and the total or else zero.
Progress = Callable[[str, int, int], None]

HOW_TO_NAME = 'Give --os-cloud, or set OS_CLOUD or the other OS_ variables.'

CONCURRENCY = 8
#: Up to this many hosts are asked about one by one. For more, we list everything.
FEW = 10
_TIMEOUT = 60
# Cyborg takes about five seconds for each thousand ARQs, and has no paging.
_LISTING_TIMEOUT = 600


class Client(Service):
    """One service at one microversion. No answer ever comes from the SDK's cache.

    :param deadline: by ``time.monotonic``. A request may take half of the time that is
        left, so that a silent service leaves some for the others.
    """

    def __init__(
        self,
        name: str,
        connect: Callable[[], Any],
        version: str,
        progress: Progress,
        deadline: float | None = None,
    ) -> None:
        roles = 'the admin role'
        if name == 'Cyborg':
            roles += ', and to delete a bound ARQ the service role'
        super().__init__(name, connect, _TIMEOUT, roles)
        self._type, _, self._version = version.partition(' ')
        self._progress, self._deadline = progress, deadline
        self._is_silent = False

    def request(
        self, method: str, url: str, allow: Collection[int] = (), **options: Any
    ) -> Reply:
        version = options.get('microversion') or self._version
        own = {'OpenStack-API-Version': f'{self._type} {version}'} if version else {}
        options['headers'] = {**own, **(options.get('headers') or {})}
        # Or the SDK would add the header for a default version of its own.
        options |= {'microversion': None, 'skip_cache': True}
        send = functools.partial(super().request, method, url, allow, **options)
        try:
            return send() if self._deadline is None else self._by(self._deadline, send)
        except Outage as error:
            if not (cause := _network_error(error)):
                raise
            raise Outage(
                f'{self.name} did not answer: {cause.rstrip(".")}. Check that it is '
                'running, and its endpoint in the catalog.'
            ) from error

    def _by(self, deadline: float, send: Callable[..., Reply]) -> Reply:
        """Send a request from a thread, since no timeout covers the SDK's own."""
        patience = (deadline - time.monotonic()) / 2
        if patience > 0 and not self._is_silent:
            pool = futures.ThreadPoolExecutor(1)
            answer = pool.submit(send, timeout=patience + 1)
            pool.shutdown(wait=False)
            if futures.wait([answer], patience).done:
                return answer.result()
        self._is_silent = True
        raise Outage(f'{self.name} did not answer in time. Look in its log.')

    def find(
        self, url: str, key: str | None, headers: Mapping[str, str] | None = None
    ) -> dict[str, Any] | None:
        """Return the object at ``url``, or None if the service says there is none.

        :param key: the member that holds it, unless it is the whole body.
        """
        reply = self.request('GET', url, [404], headers=headers)
        if reply.status == 404:
            return None
        found: dict[str, Any] = self.member(url, reply, key, dict)
        return found

    def listing(
        self, url: str, key: str, params: Mapping[str, str] | None = None
    ) -> list[Any]:
        """Return the items of every page.

        Only a link's marker is used, since its host may be an internal one.
        """
        found: list[Any] = []
        query = dict(params or {})
        markers = set()
        while True:
            self._progress(f"{self.name}'s {key.replace('_', ' ')}", len(found), 0)
            reply = self.request('GET', url, params=query, timeout=_LISTING_TIMEOUT)
            found += self.member(url, reply, key, list)
            links = reply.body.get(f'{key}_links') or ()
            onward = (each['href'] for each in links if each['rel'] == 'next')
            if not (link := str(next(onward, reply.body.get('next') or ''))):
                return found
            marker = parse.parse_qs(parse.urlsplit(link).query)['marker'][0]
            if marker in markers:
                raise errors.CloudError(
                    f'{self.name} sends the same page of {url} again and again. Check '
                    'any proxy in front of it.'
                )
            markers.add(marker)
            query = {**query, 'marker': marker}


class Clients:
    """Has a client of each service. ``timeout`` is for all of their calls together."""

    def __init__(
        self,
        connection: Connection,
        progress: Progress | None,
        timeout: float | None = None,
    ) -> None:
        self._connection = connection
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._progress = progress or (lambda what, done, total: None)
        self._lock = threading.Lock()
        self.nova = self._client('Nova', 'compute', '2.80')
        self.placement = self._client('Placement', 'placement', '1.38')
        self.cyborg = self._client('Cyborg', 'accelerator')
        self.keystone = self._client('Keystone', 'identity')

    @functools.cached_property
    def roles(self) -> frozenset[str] | None:
        """Return the caller's roles, or None if its way of logging in hides them."""
        session = self._connection.session
        try:
            return roles_of(session.auth, session)
        except Exception as error:
            raise errors.CloudError(
                f'Could not log in: {str(error).rstrip(".")}. Check that Keystone is '
                'running, and the credentials.'
            ) from error

    @property
    def project(self) -> str | None:
        """Return the id of the project that the login is scoped to, if known."""
        return None if self.roles is None else self._connection.session.get_project_id()

    @property
    def has_cyborg(self) -> bool:
        """Return False only if the catalog shows that the cloud has no Cyborg."""
        return self.roles is None or bool(self._connection.endpoint_for('accelerator'))

    @functools.cached_property
    def profiles(self) -> list[Any]:
        """Return Cyborg's device profiles, as they were when first asked for."""
        url = '/device_profiles'
        return self.cyborg.listing(url, 'device_profiles') if self.has_cyborg else []

    @property
    def region(self) -> str | None:
        """Return the region of Nova's endpoint, if the config or catalog has it."""
        config, session = self._connection.config, self._connection.session
        if (named := config.get_region_name('compute')) or self.roles is None:
            return named or None
        auth: Any = session.auth
        catalog = auth.get_access(session).service_catalog
        found = catalog.get_endpoints_data(service_type='compute').get('compute')
        return (found[0].region_name or None) if found else None

    def service_token(self) -> dict[str, str]:
        """Return the header that Cyborg needs to delete a bound ARQ, if we may."""
        if self.roles is not None and 'service' not in self.roles:
            return {}
        token = self._connection.session.get_token()
        return {'X-Service-Token': token} if token else {}

    def each(
        self, what: str, function: Callable[[T], R], items: Sequence[T]
    ) -> list[R]:
        """Call a function on each item, a few at a time. The first error ends all."""
        pool = futures.ThreadPoolExecutor(CONCURRENCY)
        results = []
        try:
            for result in pool.map(function, items):
                results.append(result)
                self._report(what, len(results), len(items))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return results

    def _client(self, name: str, service_type: str, version: str = '') -> Client:
        lock = threading.Lock()

        def connect() -> Any:
            with lock:
                return getattr(self._connection, service_type)

        version = version and f'{service_type} {version}'
        return Client(name, connect, version, self._report, self._deadline)

    def _report(self, what: str, done: int, total: int) -> None:
        with self._lock:
            self._progress(what, done, total)


def _network_error(error: BaseException | None) -> str:
    """Return the socket's own words, which each library on the way has wrapped."""
    from openstack import exceptions

    found = ''
    while error:
        if isinstance(error, OSError):
            found = error.strerror or str(error)
        elif isinstance(error, exceptions.ServiceDiscoveryException):
            # The SDK says so for any failure of its first request.
            found = 'its endpoint gives no version of its API'
        error = error.__cause__ or error.__context__
    return found


def segment(text: str) -> str:
    """Quote a name that a user typed, to be one part of a path."""
    return parse.quote(text, safe='')
