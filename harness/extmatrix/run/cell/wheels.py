"""Installing a wheel into a workspace."""

import warnings
import zipfile
from pathlib import Path

from extmatrix.model.errors import InputError
from extmatrix.run.cell.workspace import Workspace


def install(space: Workspace, wheel: Path) -> None:
    import installer
    from installer.destinations import SchemeDictionaryDestination
    from installer.exceptions import InstallerError
    from installer.sources import WheelFile

    site = space.site
    scheme = {"purelib": site, "platlib": site, "data": site}
    scheme |= {"scripts": site / "bin", "headers": site / "include"}
    destination = SchemeDictionaryDestination(
        {name: str(folder) for name, folder in scheme.items()},
        interpreter=space.tools.python,
        script_kind="posix",
        overwrite_existing=True,
    )
    try:
        with WheelFile.open(wheel) as source, warnings.catch_warnings(action="ignore"):
            installer.install(source, destination, {})
    except (InstallerError, ValueError, KeyError, zipfile.BadZipFile) as error:
        message = f"{wheel.name} cannot be installed: {error}"
        raise InputError(message, "Build the wheel again.", "source-error") from error
