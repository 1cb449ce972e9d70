---
features:
  - |
    ``accel-lifecycle selftest`` tests a host's idle cards with a throwaway guest on
    each size, before nova-compute has our driver or while it runs. After an upgrade,
    restart nova-compute first, because an earlier release does not lend its cards to the
    test. The command has been tested only on simulated and emulated cards.
  - |
    ``accel-lifecycle report`` prints a description of the host for a bug report, with
    no secret, serial number, host name or tenant's text.
    ``sim.hardware.from_report`` rebuilds its cards for a test.
  - |
    ``accel-lifecycle flavors --create --private`` creates flavors that only the
    caller's project sees. Their names end with ``-private``.
