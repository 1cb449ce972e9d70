"""Remove each safety check in turn, in a copy of the tree, and see a test catch it.

usage: mutate.py [PATTERN]

A check counts as passed if its tests pass with it and fail without it.
"""

import compileall
import os
import pathlib
import py_compile
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib

ROOT = pathlib.Path(__file__).resolve().parents[1]
PACKAGE = 'accel_lifecycle'


def run_tests(tree: pathlib.Path, names: list[str]) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, '-B', '-W', 'ignore', '-m', 'testtools.run', '-f']
    tests = [f'{PACKAGE}.tests.{name}' for name in names]
    env = os.environ | {'PYTHONPATH': str(tree)}
    return subprocess.run(
        [*command, *tests], cwd=tree, env=env, capture_output=True, text=True
    )


def judge(tree: pathlib.Path, check: dict[str, str]) -> str:
    """What is wrong with a check's tests, or nothing if they catch its removal."""
    path = tree / PACKAGE / check['file']
    original = path.read_text()
    if original.count(check['code']) != 1:
        return 'its code is not in the file exactly once'
    mutant = original.replace(check['code'], check['becomes'])
    compile(mutant, path, 'exec')
    path.write_text(mutant)
    try:
        result = run_tests(tree, [check['tests']])
    finally:
        path.write_text(original)
    is_caught = re.search('^(FAIL|ERROR): ', result.stdout, re.MULTILINE)
    return '' if is_caught else 'no test failed without it'


def main(pattern: str = '') -> int:
    checks = tomllib.loads((ROOT / 'tools/safety-checks.toml').read_text())
    checks = {name: each for name, each in checks.items() if re.search(pattern, name)}
    failed = 0
    with tempfile.TemporaryDirectory() as folder:
        tree = pathlib.Path(folder)
        ignore = shutil.ignore_patterns('__pycache__')
        shutil.copytree(ROOT / PACKAGE, tree / PACKAGE, ignore=ignore)
        # By its hash, a file is compiled again only while it is changed.
        by_hash = py_compile.PycInvalidationMode.CHECKED_HASH
        compileall.compile_dir(tree, quiet=1, invalidation_mode=by_hash)
        for suite in ('unit', 'functional'):
            names = sorted({c['tests'] for c in checks.values() if suite in c['tests']})
            if names and (result := run_tests(tree, names)).returncode:
                print(result.stdout, result.stderr, 'These fail unchanged.', sep='\n')
                return 1
        for name, check in checks.items():
            problem = judge(tree, check)
            failed += bool(problem)
            print(f'{name}: {problem or "caught"}', flush=True)
    print(f'{len(checks) - failed} passed, {failed} failed')
    return 1 if failed or not checks else 0


if __name__ == '__main__':
    sys.exit(main(*sys.argv[1:]))
