"""Lets an operation be waited for, although its messages cross a real broker.

The simulated cloud knows that an operation is over when every task that it caused
has ended. So each of Nova's messages gets a ticket, and a task on the sender's side
that lasts until the message with that ticket has arrived.
"""

import queue
import uuid

import fixtures
from oslo_messaging import server, transport

from accel_lifecycle.sim._runtime import process

_TICKET = 'stack_ticket'


class Relay(fixtures.Fixture):
    def _setUp(self):
        self._expected = {}
        send = transport.Transport._send

        def send_with_ticket(sender, target, context, message, **options):
            process.checkpoint()
            if not (target.exchange == 'cyborg' or target.fanout):
                message = {**message, _TICKET: self._expect(message['method'])}
            try:
                return send(sender, target, context, message, **options)
            finally:
                process.checkpoint()

        def receive(rpc_server, messages):
            if arrival := self._expected.pop(messages[0].message.get(_TICKET), None):
                arrival.put(
                    (process.current(), lambda: rpc_server._process_incoming(messages))
                )
            else:
                messages[0].acknowledge()

        for owner, name, replacement in (
            (transport.Transport, '_send', send_with_ticket),
            (server.MessageHandlingServer, '_on_incoming', receive),
        ):
            self.useFixture(fixtures.MockPatchObject(owner, name, replacement))

    def purge(self):
        """Give up on the messages that are under way. They are dropped on arrival."""
        while self._expected:
            self._expected.popitem()[1].put(None)

    def _expect(self, method):
        ticket, arrival = uuid.uuid4().hex, queue.Queue()

        def wait():
            if arrived := arrival.get():
                receiver, handle = arrived
                with process.inside(receiver):
                    process.spawn(method, handle)

        self._expected[ticket] = arrival
        process.spawn(f'delivery of {method}', wait)
        return ticket
