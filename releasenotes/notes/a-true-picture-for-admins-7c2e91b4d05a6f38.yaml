---
features:
  - |
    ``status``, ``who`` and the Horizon panel show each card of a bundle with its server,
    and the names of models and projects. The panel has filters, paging and links, lists
    the hosts that can start a size, and asks which cards of a bundle to drain or undrain.
  - |
    The commands make no call to Placement for an idle card, and one for a card in use.
    ``status`` makes one more for a card that is held back.
upgrade:
  - |
    ``drain`` keeps the reason of a card that is already drained. Give ``--replace`` to
    change it. ``undrain`` of a faulty card that was not drained has the outcome ``trial``
    in place of ``undrained``, so let scripts accept that.
  - |
    ``status`` counts the room on a host that is down or disabled as ``held_back``, and no
    longer as ``free``. While Placement fails, a figure that could not be read is null,
    and the new column ``unknown`` names it. Let scripts check that column.
  - |
    Run ``collectstatic`` and ``compress`` again in Horizon.
fixes:
  - |
    While Nova or Placement fails, ``status``, ``who``, ``capacity`` and the panel show what
    the other services know. A service that never answers no longer holds up a page.
