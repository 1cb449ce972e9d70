---
fixes:
  - |
    A boot, a move or an evacuation onto a direct card or a pool no longer loses its card
    to one failed write of the ledger, or to Placement's answer that a provider has just
    changed.
  - |
    A pool's card is free for any size as soon as its last server is deleted in
    ``VERIFY_RESIZE``.
  - |
    When the source of a cold migration has crashed, the destination gives the slot that
    it kept to the next server that Placement sends there.
  - |
    A resize within one card of a pool, or a revert to a full card, no longer fails for
    lack of room when the release of a migrating server's old vGPU is stuck.
  - |
    A card's drain, fault or reset reaches Placement at once, even if another host is
    deleting the same trait at that moment.
