"""Lets the environments of tox.ini share a folder.

tox records an environment's name in its folder, and builds it afresh for any other
name. That would install Nova again between ``tox -e lint`` and ``tox -e unit``.
"""

import functools

from tox.plugin import impl
from tox.tox_env.info import Info
from tox.tox_env.python.virtual_env.runner import VirtualEnvRunner


class NamelessInfo(Info):
    def compare(self, value, section, sub_section=None):
        if section == 'ToxEnv':
            value = {**value, 'name': 'any'}
        return super().compare(value, section, sub_section)


class SharingRunner(VirtualEnvRunner):
    @staticmethod
    def id():
        return 'sharing'

    @functools.cached_property
    def cache(self):
        return NamelessInfo(self.env_dir)


@impl
def tox_register_tox_env(register):
    register.add_run_env(SharingRunner)
