"""Runs every benchmark beside its peer, one after another. It takes about 45 minutes, and wants an idle machine.

python benchmarks [--write] [NAME]...
"""

import argparse
import compileall
import re
import subprocess
import sys
from pathlib import Path

NAMES = ["startup", "audit", "build", "rebuild", "run", "pages", "fleet"]
FOLDER = Path(__file__).resolve().parent
PAGE = FOLDER.parent / "docs" / "measurements.md"


def write_table(name, table):
    """Replace the table that follows the benchmark's mark."""
    mark = f"<!-- benchmarks/{name}.py -->\n\n"
    text, count = re.subn(re.escape(mark) + r"(\|.*\n)*", lambda _: mark + table, PAGE.read_text(encoding="utf-8"))
    if count != 1:
        sys.exit(f"{PAGE} needs one {mark.strip()}, followed by an empty line.")
    PAGE.write_text(text, encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"only some of {', '.join(NAMES)}")
    parser.add_argument("--write", action="store_true", help="put the tables into docs/measurements.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"there is no benchmark {min(unknown)!r}")
    # An installation comes with its bytecode. A clone has none where PYTHONDONTWRITEBYTECODE is set.
    compileall.compile_dir(FOLDER.parent / "src", quiet=1)

    failed = []
    for name in arguments.names or NAMES:
        print(f"## {name}\n", flush=True)
        done = subprocess.run([sys.executable, FOLDER / f"{name}.py"], stdout=subprocess.PIPE, text=True, check=False)
        print(done.stdout, flush=True)
        if done.returncode:
            failed.append(name)
        elif arguments.write:
            write_table(name, done.stdout)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
