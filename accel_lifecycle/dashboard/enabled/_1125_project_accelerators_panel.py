"""Adds Project > Compute > Accelerators to Horizon."""

PANEL = 'accelerators'
PANEL_DASHBOARD = 'project'
PANEL_GROUP = 'compute'
ADD_PANEL = 'accel_lifecycle.dashboard.tenant.panel.Accelerators'
