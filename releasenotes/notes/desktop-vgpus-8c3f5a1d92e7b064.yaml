---
features:
  - |
    With the flavor key ``accel_lifecycle:display=on``, a server's console shows the
    screen of its vGPU. A vGPU with vendor VFIO needs libvirt 10.3 for that.
  - |
    The flavor key ``accel_lifecycle:vgpu_params`` sets NVIDIA's parameters, such as
    ``frame_rate_limiter=0``. A server with ``enable_uvm``, ``enable_debugging`` or
    ``enable_profiling`` turned on can only be cold-migrated.
  - |
    The ``device_spec`` key ``vgpu_scheduler`` gives a card the policy ``best_effort``,
    ``equal_share`` or ``fixed_share``. A busy card with another policy takes no new
    guest until its guests have left.
upgrade:
  - |
    A vGPU's ``nvidia/vgpu_params`` is now cleared when its guest leaves and before a
    new guest gets it. If a script of yours writes that file for the mdevs that you make,
    move the parameters to the flavor, or to the mdevs' ``mdevctl`` definitions.
  - |
    Upgrade nova-api and all compute hosts before you put the new keys in a flavor. A
    host of the last release ignores them.
