"""The command line, in this process."""

import contextlib
import io
import sys
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from extmatrix.cli import main


def call(*arguments, expect):
    out, err = io.StringIO(), io.StringIO()
    with (
        patch.object(sys, "argv", ["extmatrix", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as stop,
    ):
        main()
    assert stop.value.code == expect, out.getvalue() + err.getvalue()
    return SimpleNamespace(out=out.getvalue(), err=err.getvalue())
