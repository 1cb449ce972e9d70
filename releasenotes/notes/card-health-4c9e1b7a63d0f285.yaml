---
upgrade:
  - |
    A fixed card of a MIG-backed type that has no ``max_instances`` now offers what its
    GPU instances hold, and is held back until nova-compute has counted them through
    NVML. Before the upgrade, install the extra ``[nvml]`` for nova-compute, or add
    ``max_instances``.
  - |
    The privsep daemon of nova-compute and ``watch`` keeps ``CAP_MKNOD``, for the device
    nodes of GPU instances. If a container or a unit limits their capabilities, add it.
fixes:
  - |
    A failed start counts against a card or a VF only if its error is known to be a
    card's and names the device. QEMU's errors must also come from two projects, so no
    tenant can take a card out of service. In a cloud with one project, a card that QEMU
    cannot open is therefore only tried last: drain it.
  - |
    A card is faulty after a fatal PCIe error that only its root port has counted, and
    when NVML says that it needs a reset or lacks power or interrupts. A card on
    which NVML keeps hanging is faulty too, and the others are still examined.
  - |
    ``watch`` sets MIG mode before it enables the VFs, and checks it again afterwards.
    Its metrics no longer fail when NVML hangs, nor disturb ``sriov-manage``.
  - |
    A guest gets the VF that has been free longest, so one wedged VF no longer gets
    every new guest.
