---
other:
  - |
    A boot on a direct card or a pool no longer reads the card's allocations
    from Placement, unless another server's may have changed.
  - |
    nova-compute no longer scans the host after it has made or removed an mdev
    itself. Each such scan read every card's provider from Placement. A host on
    which Nova has vGPU types of its own still scans.
