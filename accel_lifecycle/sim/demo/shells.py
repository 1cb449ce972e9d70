"""Lets an operator stand on a simulated host, edit its files and restart it."""

import pathlib
import shlex
import sys

from accel_lifecycle.conf import files
from accel_lifecycle.sim import cloud as sim
from accel_lifecycle.sim._runtime import config
from accel_lifecycle.sim.cloud import operator

_LOGIN = """\
# Source this, to stand on the simulated host {name} in this shell.
export PATH={programs}:"$PATH" PYTHONPATH={programs}
PS1='{name}$ '
"""
_COMMAND = """\
#!/bin/sh
MAIN='from accel_lifecycle.cli.main import main; raise SystemExit(main())'
exec {python} -c "$MAIN" --config-file {conf} "$@"
"""
_SUDO = """\
#!/bin/sh
# A stand-in, which has no privilege. /etc and /var are the simulated host's.
for word; do
    shift
    case $word in /etc | /etc/* | /var | /var/*) word={folder}$word ;; esac
    set -- "$@" "$word"
done
case "$1 $2" in
'systemctl restart') exec simulate restart {name} ;;
'reboot '*) exec simulate reboot {name} ;;
'install -d') shift 4 && exec mkdir -p "$@" ;;
'-e '*) shift && exec ${{EDITOR:-vi}} "$@" ;;
esac
case $1 in
accel-lifecycle | cat | grep | ls | mkdir | nano | rm | sed | tee | vi | vim)
    exec "$@" ;;
esac
echo 'This sudo knows only accel-lifecycle, systemctl restart, reboot, and a few' \\
    'programs for files, such as vi, cat and tee.' >&2
exit 1
"""


def install(host: sim.Host) -> pathlib.Path:
    """Write the host's stand-in programs, and return the file that selects them."""
    _pin_paths(host)
    programs = operator.write_virsh(host)
    places = {
        'name': host.name,
        'programs': programs,
        'folder': host.folder,
        'conf': host.nova_conf,
        'python': sys.executable,
    }
    fields = {name: shlex.quote(str(path)) for name, path in places.items()}
    for name, script in ('accel-lifecycle', _COMMAND), ('sudo', _SUDO):
        (programs / name).write_text(script.format(**fields))
        (programs / name).chmod(0o755)
    (login := host.folder / 'login').write_text(_LOGIN.format(**fields))
    return login


def restart(host: sim.Host, *, reboot: bool = False) -> None:
    """Restart the host's services, with their files as the operator has left them."""
    _pin_paths(host)
    for main in host.nova_conf, host.cyborg_conf:
        files.parse([str(main)])
    cyborg = files.ServiceOptions([str(host.cyborg_conf)])
    host.configure(drivers=cyborg.items('agent', 'enabled_drivers'))
    host._writes_config = False
    if reboot:
        host.power_off()
    host.start()
    host.run_periodic_tasks('update_available_resource', '_sync_power_states')


def _pin_paths(host: sim.Host) -> None:
    """Keep the services off the real machine, whatever the other files come to say."""
    paths = {
        'sysfs_root': host.machine.sysfs_root,
        'state_path': host.state_path,
        'nova_config_files': host.nova_conf,
    }
    for main in host.nova_conf, host.cyborg_conf:
        # The name sorts last, so its values win.
        last = main.with_suffix('.conf.d') / '~simulation.conf'
        config.write(last, {'accel_lifecycle': paths})
