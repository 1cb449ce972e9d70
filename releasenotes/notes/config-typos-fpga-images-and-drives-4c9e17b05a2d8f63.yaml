---
upgrade:
  - |
    A function that stores data (PCI class 01), such as an NVMe drive, is not offered unless
    its ``device_spec`` has a program that erases it. Before the upgrade, add
    ``"reset": {"program": ["/FILE"]}`` to such a line, in both services' files for a card
    of Cyborg's. The program gets the PCI address, and **also runs on each idle drive when
    nova-compute starts after a reboot or the upgrade**. A server that has a drive keeps it.
  - |
    An unknown option under ``[accel_lifecycle]``, an option that is indented into the
    value before it, and a comment after a value now stop the service. Run
    ``accel-lifecycle doctor`` after you install this release and before you restart the
    services, and correct the lines that it names.
  - |
    An FPGA on vfio-pci counts as having lost its image when the host reboots, so a server
    whose profile names an image or a function does not start on it. Leave such a card on
    its own driver, from which libvirt takes it for each guest.
fixes:
  - |
    An FPGA is offered only with the function that it has after its reset. One that has
    lost its profile's image is programmed again before its guest starts. That needs
    cyborg-agent, so start it together with nova-compute after a reboot. An Alveo card is
    also programmed for each new guest. This was tested only in simulation.
  - |
    cyborg-agent and nova-compute no longer disagree on the name of a bundle's provider.
  - |
    ``doctor`` fails for every damaged state file, and for a ledger that cannot be written.
  - |
    A ``device_spec`` that is not valid JSON gets a message that names the real cause.
  - |
    ``[pci] device_spec`` in cyborg.conf is no longer taken for Nova's. ``exclude_list`` and
    ``group_spec`` are read as the specs for OpenStack 2027.1 describe them.
