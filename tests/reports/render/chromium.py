"""The machine's own Chromium, kept off the network."""

import shutil

_QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")


def find():
    return next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )


def launch(playwright):
    flags = ["--no-first-run", *(f"--disable-{name}" for name in _QUIET)]
    return playwright.chromium.launch(executable_path=find(), args=flags)
