---
upgrade:
  - |
    ``drain --move`` no longer tries a live migration off a card that is dead or has left
    the bus. Add ``--cold`` to move its servers.
  - |
    ``flavors`` no longer proposes flavors that have only NICs of the class ``CUSTOM_IB``
    or ``CUSTOM_NIC``. If it has created ``ib``, ``nic`` or their multiples, such as
    ``ib-x2``, delete them unless tenants are meant to have a NIC without a GPU.
fixes:
  - |
    ``why`` gives the reason ``host-full`` only for a host whose cards have room, and
    shows the reason for a drain.
  - |
    ``audit`` no longer says that a faulty card returns by itself while it is drained.
  - |
    The last line of ``status`` counts each card of a bundle. A card of an unknown model
    is named by its product id, where it used to get its vendor's id.
