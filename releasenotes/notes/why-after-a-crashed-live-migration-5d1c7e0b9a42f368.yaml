---
fixes:
  - |
    ``why`` gives advice that can be followed after nova-compute has died during a live
    migration. It says that a folder which Nova has left may fail the next try.
    The new reason ``guest-left`` warns that the guest may have reached the destination
    without Nova's knowing.
