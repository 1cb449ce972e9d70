"""The kernel's interfaces: sysfs, PCI, IOMMU groups and privileged writes."""
