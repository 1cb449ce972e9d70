---
upgrade:
  - |
    The ledger has format 3, and ``conditions.json`` and ``health.json`` have format 2.
    nova-compute upgrades them by itself. Restart ``accel-lifecycle watch`` along with it.
  - |
    Each idle card that has a ``reset`` is reset once after the upgrade, and from then on
    after each reboot of its host. It is held back meanwhile.
  - |
    Taking ``reset`` out of a ``device_spec`` no longer ends a reset that is due or has
    failed. Run ``accel-lifecycle undrain`` for a card whose old steps keep failing.
  - |
    A drain of a pool of whole cards is now a drain of each of its cards, so one can be
    undrained by itself. A drain of one of Nova's own vGPU providers on a VF covers the
    whole card.
  - |
    A card that is disabled in Cyborg becomes drained when its provider changes, for
    example when Nova becomes its owner. Run ``accel-lifecycle undrain`` to offer it again.
fixes:
  - |
    A slow NVML, Cyborg or Placement no longer holds up every boot on the destination of
    a resize. The resize is refused after a third of ``device_timeout``, and its guest
    runs on.
  - |
    A drain and a due reset stay with their card through any change of its bundle, owner,
    partitioning or selection. A card that is not known to be clean is reset first.
  - |
    A device that any domain names is neither offered nor given away, whether that domain
    is running or stopped, and whoever gave it the device.
  - |
    A server keeps its devices through a failed start, and never starts without a device
    whose class is no longer sold.
  - |
    A card that a process has open through VFIO is held back. A boot whose card is
    refused tries the host's next card.
