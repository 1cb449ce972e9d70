---
features:
  - |
    Horizon has a panel for tenants, Project > Compute > Accelerators. Copy
    ``_1125_project_accelerators_panel.py`` into Horizon's ``local/enabled`` to get it.
    It shows a project's accelerators and limits. With the setting
    ``ACCEL_LIFECYCLE_CLOUD``, it also shows which flavors can start now.
  - |
    On ``demo --keep``, the command ``simulate`` breaks and mends a card, and adds the
    hosts for an adoption or a training flavor.
fixes:
  - |
    The demo's agents no longer fall silent after ten minutes. In its Horizon, a
    server's page opens and a tenant can log in.
