---
other:
  - |
    A boot on an empty card of a pool with ``"owner": "nova"`` usually makes one
    call fewer to Placement. If that card has been drained since the server was
    scheduled, the boot now goes to another card or host.
