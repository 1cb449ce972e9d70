"""Serves ``simulate``, with which an operator changes the demo from another shell."""

from collections.abc import Sequence
import pathlib
import shlex

from accel_lifecycle import errors
from accel_lifecycle.sim import cloud as sim
from accel_lifecycle.sim.demo import additions, shells

USAGE = """\
simulate break HOST ADDRESS   makes a card stop answering
simulate mend HOST ADDRESS    makes it answer again
simulate adoption             adds hosts with Nova's own driver, and guests
simulate training             adds a host with eight GPUs and their NICs"""

# It leaves its words in a file, and the demo's loop answers with another.
_SIMULATE = """\
#!/bin/sh
request=$(mktemp {folder}/XXXXXX) || exit 1
printf '%s\\n' "$@" >"$request" && mv "$request" "$request.asked" || exit 1
while [ -e "$request.asked" ]; do sleep 0.2; done
[ -e "$request.done" ] && exec cat "$request.done"
cat "$request.failed" >&2
exit 1
"""
_ADDITIONS = {'adoption': additions.adoption, 'training': additions.training}


class Controls:
    def __init__(self, cloud: sim.Cloud) -> None:
        self._cloud = cloud
        self._added: dict[str, str] = {}
        self._requests = cloud.folder / 'requests'
        #: The folder that has ``simulate``, for ``PATH``.
        self.programs: pathlib.Path = cloud.folder / 'bin'
        for folder in self._requests, self.programs:
            folder.mkdir()
        script = self.programs / 'simulate'
        script.write_text(_SIMULATE.format(folder=shlex.quote(str(self._requests))))
        script.chmod(0o755)

    def serve(self) -> None:
        """Answer the requests that are waiting. A failure ends only its own."""
        for request in self._requests.glob('*.asked'):
            try:
                words = request.read_text(errors='replace').split()
                outcome, text = '.done', self._do(words)
            except Exception as error:
                outcome, text = '.failed', str(error) or repr(error)
            request.with_suffix(outcome).write_text(text and f'{text}\n')
            request.unlink()

    def _do(self, words: Sequence[str]) -> str:
        match words:
            case ['break' | 'mend' as verb, name, address]:
                return self._change_card(self._host(name), address.lower(), verb)
            case ['restart' | 'reboot' as verb, name]:
                shells.restart(self._host(name), reboot=verb == 'reboot')
                return ''
            case [name] if name in _ADDITIONS:
                if name not in self._added:
                    self._added[name] = self._add(name)
                return self._added[name]
            case ['-h' | '--help']:
                return USAGE
        raise errors.ConfigError(f'Give one of these:\n{USAGE}')

    def _add(self, name: str) -> str:
        old = set(self._cloud.hosts)
        lines = [_ADDITIONS[name](self._cloud), '']
        for host in self._cloud.hosts.values():
            if host.name not in old:
                login = shlex.quote(str(shells.install(host)))
                lines.append(f'To stand on {host.name}:  . {login}')
        return '\n'.join(lines)

    def _change_card(self, host: sim.Host, address: str, verb: str) -> str:
        machine = host.machine
        cards = [
            card.address
            for card in machine.cards()
            if not card.functions[0].class_code.startswith('0604')
        ]
        if address not in cards:
            raise errors.ConfigError(
                f'{host.name} has no card {address!r}. Give one of {", ".join(cards)}.'
            )
        (machine.kill if verb == 'break' else machine.revive)(address)
        if host._compute:
            host.run_periodic_tasks('update_available_resource')
        state = 'no longer answers' if verb == 'break' else 'answers again'
        return f'{address} {state}. See: accel-lifecycle audit {host.name}'

    def _host(self, name: str) -> sim.Host:
        if name not in (hosts := self._cloud.hosts):
            raise errors.ConfigError(
                f'There is no host {name!r}. Give one of {", ".join(hosts)}.'
            )
        return hosts[name]
