---
features:
  - |
    ``drain --dry-run`` compares what a live migration compares: the vGPU type, the
    card's model, driver and modes, post-copy, and the versions of libvirt and QEMU.
    ``status`` shows each host's vGPU driver version. Hosts publish these facts in traits
    that begin with ``CUSTOM_ACCEL_LIFECYCLE_VGPU_``. This was tested only in simulation.
upgrade:
  - |
    A server has two more outcomes in ``drain`` and ``Inspector.move``. ``uncertain`` is
    a plan that cannot tell whether a live migration would work, as when a host still
    runs the last release. ``gone`` is a server that was deleted or shelved meanwhile,
    which used to count as ``moved``. Neither makes the exit status 1. Let scripts that
    read the outcome accept both.
  - |
    The vGPU of a direct or movable server no longer moves live between cards that differ
    in ECC or in mixed-size mode, where NVML tells that on both hosts. Give the cards
    the same settings, or cold-migrate the server.
fixes:
  - |
    A live migration chooses the card by the guest's NUMA nodes on the destination.
  - |
    With ``[libvirt] live_migration_permit_post_copy`` on, the live migration of a running
    guest with a vGPU is refused before it starts, and ``why`` and ``doctor`` name the
    option.
