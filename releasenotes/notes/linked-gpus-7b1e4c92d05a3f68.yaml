---
features:
  - |
    ``discover`` knows HGX boards from HGX-2 to B300, and GPUs that NVLink or XGMI joins
    directly. It proposes ``nvswitch`` or one unit for each linked set, or leaves the
    cards out and says why. It tells apart cards of one product id and different
    memory, and proposes Gaudi cards whose ports are down. This was tested only in
    simulation.
  - |
    ``doctor`` has the check ``links``. It fails for a config that splits linked GPUs,
    or that sells those of an NVSwitch board as vGPUs or outside a partition. nova-compute
    still accepts such a config.
upgrade:
  - |
    An HGX A100 or HGX-2 board with ``"partitioning": "nvswitch"`` takes no new guest,
    since NVLink cannot work that way before Hopper. Its guests keep their GPUs, and can
    start again. Give the GPUs and the switches one ``bundle`` with no ``partitioning``.
    If you sell only single GPUs and CUDA works in them, use ``cards``.
  - |
    A ``device_spec`` with our keys in another group, such as ``[pci]``, stops the
    service. Move it to ``[accel_lifecycle]``.
  - |
    A ``cards`` pool that mixes the Quadro RTX 6000 with the 8000, or the two sizes of
    the RTX PRO 5000, gives new guests only the model of which it has most. Guests keep the cards that
    they have. Move the other cards to a bundle of their own.
