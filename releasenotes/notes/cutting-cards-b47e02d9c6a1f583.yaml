---
features:
  - |
    The partitionings ``mixed``, ``mig`` and ``nvswitch`` cut a card when its guest
    arrives: vGPUs of several sizes side by side, a MIG instance for each guest, and
    Fabric Manager's partitions of an HGX board. They have not run on a card. See
    ``docs/guide/partitioning.md``.
  - |
    ``status`` has the column ``cells``, ``why`` the reason ``fragmented``, ``audit`` the
    finding ``foreign-partition``, and ``doctor`` the check ``partitioning``.
fixes:
  - |
    After a host reboot, ``watch`` did not enable the VFs of a card whose vGPUs belonged
    to servers, so those could not start.
