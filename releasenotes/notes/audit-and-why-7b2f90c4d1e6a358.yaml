---
features:
  - |
    ``audit`` and ``why`` report ``lost-handle`` where Cyborg may have lost an attach
    handle, as it does when a server is deleted during a bind. See
    ``docs/cyborg/troubleshooting.md`` for the remedy.
  - |
    ``why SERVER`` gives the reason ``host-failed`` for each host that could not
    prepare the server's devices, even if the server then started elsewhere. In the
    Python API, ``Reason`` has the new field ``host``.
  - |
    The simulated libvirt learns of an mdev parent two seconds after its uevent, on a
    machine that sends events. ``Daemon.lag_mdev_parents`` changes that time.
upgrade:
  - |
    ``audit --fix`` now also deletes the ARQs and allocations of a server that is on no
    host: one that is shelved and offloaded, or whose boot has failed. Run ``audit``
    without ``--fix`` to see them first.
security:
  - |
    A server's name or fault can no longer pass for a line of a command's output, such
    as the verdict of ``why``. A folded line that continues such text begins with ``>``.
fixes:
  - |
    The commands no longer take a proxy's page, a gateway's JSON or a body of the wrong
    shape for a service's answer. Such an answer could make ``audit --fix`` delete the
    ARQ and allocation of a living server, or report a delete that had not happened.
  - |
    The next step that ``audit`` gives for a server's ARQs now depends on the server's
    state. Nova refused the earlier one for a server that is shelved, is in ERROR or has
    no ARQ.
  - |
    A returning card with Nova's own vGPUs is offered again as soon as libvirt lists it.
    It could stay reserved until the next periodic task.
  - |
    The log no longer blames the driver of a card that has left Nova's ``[devices]``.
