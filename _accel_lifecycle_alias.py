"""Let Nova import our driver as ``nova.virt.accel_lifecycle``.

Nova only loads drivers from below ``nova.virt``. A file shipped into that
package is not found when Nova lives in another folder, and breaks an editable
Nova. So ``accel_lifecycle.pth`` installs a finder for that one name instead.

This runs at every interpreter start. So it is outside the package, and imports
nothing until it is asked.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class _Alias:
    @classmethod
    def find_spec(
        cls, name: str, path: object = None, target: object = None
    ) -> 'ModuleSpec | None':
        if name != 'nova.virt.accel_lifecycle':
            return None
        from importlib.machinery import ModuleSpec

        return ModuleSpec(name, cls)  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: 'ModuleSpec') -> None:
        return None

    @staticmethod
    def exec_module(module: 'ModuleType') -> None:
        from accel_lifecycle.compute import driver

        vars(module)['LibvirtDriver'] = driver.LibvirtDriver


def install() -> None:
    if _Alias not in sys.meta_path:
        sys.meta_path.append(_Alias)
