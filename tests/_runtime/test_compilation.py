"""The notice that explains a slow first fit, and a cache that cannot stop one."""

import os
import subprocess
import sys

from numba.core import caching, config

from convexreg._runtime.compilation import compiled, prefer_wide_vectors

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


def triple(x):
    prefer_wide_vectors()
    return 3 * x


def test_a_damaged_cache_is_written_again(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))
    assert compiled(triple)(1) == 3
    for ending, content in [("nbi", b""), ("nbi", b"no pickle"), ("nbc", b"")]:
        (path,) = tmp_path.rglob(f"*.{ending}")
        path.write_bytes(content)
        first, second = compiled(triple), compiled(triple)
        assert first(1) == second(1) == 3
        assert (len(first.stats.cache_hits), len(second.stats.cache_hits)) == (0, 1)


def test_a_full_disk_costs_only_the_cache(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", full)
    assert compiled(triple)(1) == 3


def test_the_preference_for_wide_vectors_reaches_the_compiler(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))
    loop = compiled(triple)
    assert loop(1) == triple(1)
    assert '"prefer-vector-width"="512"' in loop.inspect_llvm(loop.signatures[0])
