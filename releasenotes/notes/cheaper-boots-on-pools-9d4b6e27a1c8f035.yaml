---
fixes:
  - |
    A revert takes back its stuck vGPU if a new one would take the slot of a
    server that is still being built.
other:
  - |
    A boot on a direct card or a pool of Nova's makes one call fewer to
    Placement, unless other servers are arriving on the same card.
