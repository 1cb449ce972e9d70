import os
import pathlib
import tomllib

import setuptools
from setuptools.command import build_py

HOOK_FILES = ('accel_lifecycle.pth', '_accel_lifecycle_alias.py')


class BuildWithPth(build_py.build_py):
    """Put the files that lead Nova to our driver into site-packages."""

    def run(self):
        super().run()
        target = self.build_lib
        if self.editable_mode:
            target = self.get_finalized_command('install').install_lib
        self.mkpath(target)
        for name in HOOK_FILES:
            self.copy_file(name, os.path.join(target, name))


class Distribution(setuptools.Distribution):
    """Supply our build command, since pbr overwrites ``cmdclass``."""

    def get_command_class(self, command):
        if command == 'build_py':
            return BuildWithPth
        return super().get_command_class(command)


# pbr reads the version from git, which shallow clones and archives cannot give.
project = tomllib.loads(pathlib.Path('pyproject.toml').read_text())['project']
os.environ['PBR_VERSION'] = project['version']

setuptools.setup(pbr=True, distclass=Distribution)
