---
prelude: >
  accel-lifecycle holds a vGPU, FPGA or passthrough device exactly while a guest
  needs it, with neither Nova nor Cyborg patched.
features:
  - |
    ``compute_driver = accel_lifecycle.LibvirtDriver`` releases devices on delete,
    resize, revert and migration, and keeps Placement's capacity true.
  - |
    The Cyborg drivers ``lifecycle_vgpu_driver``, ``lifecycle_fpga_driver`` and
    ``lifecycle_pci_driver`` report each card that ``device_spec`` selects.
  - |
    A server whose flavor has ``accel_lifecycle:device_profile`` can be resized and
    cold-migrated with its Cyborg devices.
  - |
    The ``accel-lifecycle`` command shows who holds each device, explains a failed
    boot, audits the cloud and checks a host.
upgrade:
  - |
    mdevs from before the install are never removed by themselves. Run
    ``accel-lifecycle reclaim`` to hand them over.
  - |
    Drain a vGPU card before you switch it from Cyborg's own driver. See
    ``docs/cyborg/switching.md``.
