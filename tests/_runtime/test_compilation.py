"""The notice that explains a slow first fit."""

import os
import subprocess
import sys

PROGRAM = """
from convexreg._runtime.compilation import compiled

def double(x):
    return 2 * x

double.__module__ = "{module}"
loop = compiled(double)
print(loop(1), loop(1.5))
"""


def test_compilation_of_our_loops_is_announced_once_and_a_cached_run_is_silent(tmp_path):
    def errors(module):
        script = tmp_path / f"{module.replace('.', '_')}_loop.py"
        if not script.exists():
            script.write_text(PROGRAM.format(module=module))
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        done = subprocess.run(
            [sys.executable, script], env=environment, capture_output=True, text=True, check=True
        )
        assert done.stdout == "2 3.0\n"
        return done.stderr

    assert errors("convexreg._runtime.compilation").count("compiling its loops") == 1
    assert errors("convexreg._runtime.compilation") == ""
    assert errors("__main__") == ""
