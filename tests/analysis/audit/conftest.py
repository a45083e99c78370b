import zipfile

import pytest

from support import DATA


@pytest.fixture
def make_wheel(tmp_path):
    """Zip a wheel from {member: the name of a test binary, or bytes}."""

    def make(members, tag="cp312-cp312-linux_x86_64", requires=(), method=zipfile.ZIP_DEFLATED):
        path = tmp_path / f"pkg-1.0-{tag}.whl"
        with zipfile.ZipFile(path, "w", method) as wheel:
            for name, content in members.items():
                is_name = isinstance(content, str)
                wheel.writestr(
                    name, (DATA / "binaries" / content).read_bytes() if is_name else content
                )
            wheel.writestr("pkg-1.0.dist-info/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}\n")
            lines = "".join(f"Requires-Dist: {line}\n" for line in requires)
            wheel.writestr(
                "pkg-1.0.dist-info/METADATA", f"Name: pkg\n{lines}\nRequires-Dist: prose\n"
            )
        return path

    return make
