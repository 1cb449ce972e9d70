---
features:
  - |
    ``adopt`` plans taking over Nova's own vGPUs and passthrough. On a host it translates
    Nova's config. Elsewhere it lists what that means for each server, and the limits and
    flavors to create. It changes nothing.
  - |
    ``abandon HOST`` gives a host back to Nova's own driver. It drains the cards,
    names each server that is in the way, and then removes our providers and traits.
    ``audit`` reports a host that has lost our driver as ``lost-driver``.
  - |
    ``who``, ``status`` and ``why`` show the servers that have a device through a PCI
    alias.
  - |
    ``etc/openstack-ansible`` has the variables for OpenStack-Ansible. The files for Kolla
    now mount NVIDIA's libraries, and have a unit for ``watch``.
upgrade:
  - |
    The earlier steps for backing out left direct cards on offer, so that guests started
    with no device. Use ``abandon``. If you have followed those steps on a host with
    direct cards, run it for that host too.
  - |
    Each host's own provider gains an inventory of the class ``CUSTOM_ACCEL_DRIVER``, and a
    trait of that name. Do not name either in a flavor.
  - |
    ``who`` now has rows for servers with a PCI alias. Their ``card`` may be empty, and
    their ``pci_alias`` is not.
  - |
    For a flavor with only a PCI alias, ``why`` gives the reason ``pci-alias`` in place of
    ``no-accelerator``. Add it to any script that looks for the latter.
