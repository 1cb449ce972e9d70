---
features:
  - |
    A card whose starts keep failing, whose config space is dead, that has a new fatal
    PCIe error or that NVML reports takes no new guest, and returns on evidence.
    ``status``, ``who``, ``why`` and ``audit`` show that from afar. The key ``reset`` of
    a ``device_spec`` resets a whole card between guests. See
    ``docs/guide/health.md`` and ``docs/guide/maintenance.md``.
  - |
    Direct and movable servers with vGPUs can be live-migrated. This has not run on a
    card.
  - |
    ``drain`` and ``undrain`` take cards out of service from afar, and ``drain --move``
    empties them. ``audit --fix --host-is-gone`` removes what a dead host has left.
upgrade:
  - |
    Cards can now become faulty by themselves. Load the alert rules again, for
    ``AcceleratorCardFaulty`` and ``AcceleratorAgentSilent``. Providers gain traits that
    begin with ``CUSTOM_ACCEL_``.
fixes:
  - |
    A host that is reinstalled under its name gets the providers of Cyborg's cards back.
  - |
    ``why SERVER`` no longer says that nothing is needed for a server whose card has
    gone, whose build is stuck, or whose last action has failed.
