"""Wraps a vendor's clang so that it uses the toolchain's sysroot and libstdc++."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from gpuwheel.toolkits.hosts.gcc import triple
from gpuwheel.toolkits.prefix import Prefix


def wrap_clang(prefix: Prefix, name: str, program: Path, flags: Sequence[str] = ()) -> None:
    """Add a wrapper called `name` that starts `program` with our flags and with `flags`."""
    target = triple(prefix.target)
    command = [str(program), f"--target={target}", f"--gcc-toolchain={prefix.path}"]
    command += [f"--sysroot={prefix.path / target / 'sysroot'}", "-Qunused-arguments", *flags]
    # The vendor's runtime needs a newer system than the sysroot. The user's system supplies its symbols.
    linking = "-Wl,--allow-shlib-undefined"
    if prefix.static_libstdcxx:
        linking += ",--exclude-libs=libstdc++.a"
    # A linker's flag would make clang link even without input files, so the script adds it only if there are some.
    look_for_files = f"for word; do case $word in [!-]*) linking={linking};; esac; done"
    prefix.add_wrapper(name, f'{look_for_files}\nexec {shlex.join(command)} "$@" $linking')
