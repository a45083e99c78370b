"""Makes conda-forge's prefixes look like an ordinary toolkit and an ordinary compiler.

Usage: layout.py toolkit|compiler PREFIX. It imports nothing from extmatrix, so that an image can
use it too.
"""

import re
import sys
from pathlib import Path


def toolkit(prefix: Path) -> None:
    """Make the prefix a CUDA_HOME. Without this, a .cpp file cannot find cuda_runtime.h."""
    target = next(prefix.glob("targets/*")).relative_to(prefix)
    (prefix / "lib64").symlink_to(target / "lib")
    if (prefix / "include").exists():  # a few packages put headers here
        for header in (prefix / "include").iterdir():
            if not (prefix / target / "include" / header.name).exists():
                header.rename(prefix / target / "include" / header.name)
        (prefix / "include").rename(prefix / "include.conda")
    (prefix / "include").symlink_to(target / "include")


def compiler(prefix: Path) -> None:
    """Give the tools their usual names in tools/, and stop them adding an RPATH to the prefix."""
    tools = prefix / "tools"
    tools.mkdir()
    for program in prefix.glob("bin/*-conda-linux-gnu-*"):
        if program.suffix != ".cfg":
            (tools / program.name.partition("-gnu-")[2]).symlink_to(f"../bin/{program.name}")
    for settings in (*prefix.glob("lib/gcc/*/*/specs"), *prefix.glob("bin/*.cfg")):
        text = re.sub(r"%\{!static:-rpath [^}]*\}|\$?-Wl,-rpath,\S+", "", settings.read_text())
        settings.unlink()  # it may be a hard link into the download cache
        settings.write_text(text)


if __name__ == "__main__":
    {"toolkit": toolkit, "compiler": compiler}[sys.argv[1]](Path(sys.argv[2]))
