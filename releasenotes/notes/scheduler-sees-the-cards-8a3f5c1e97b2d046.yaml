---
features:
  - |
    ``AcceleratorFilter`` and ``AcceleratorWeigher`` make nova-scheduler fill partly used
    cards and hosts first, so that large sizes can still be sold, and keep plain servers off
    free cards. One request for many servers can fill several cards of a host, and a
    flavor no longer lands on the card of an owner that cannot serve it.
    ``accel-lifecycle discover --config --scheduler`` prints the lines for the scheduler,
    and ``doctor`` checks them there. ``[filter_scheduler] accelerator_weight_multiplier``
    sets the weight.
upgrade:
  - |
    Upgrade the compute hosts before you add the filter to nova-scheduler. It takes a host
    of an earlier release for one that lacks our driver, and sends it no server of a
    direct or movable flavor. Without the filter and the weigher, scheduling is as before.
  - |
    The scheduler of ``sim.Cloud`` has both. A test that needs Nova's own choice of host
    calls ``cloud.nova.use_stock_scheduler()``.
