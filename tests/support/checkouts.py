"""Small projects in git, and one that compiles in a moment because it never imports torch."""

import subprocess

from support.cells import tiny

SETUP = """from setuptools import Extension, setup
modules = [Extension("tiny._C", ["module.cpp"], include_dirs=["generated", "include"])]
settings = {"name": "tiny", "version": "1.0", "packages": ["tiny"], "ext_modules": modules}
# more
setup(**settings)
"""


def plain(folder, files=None, more=""):
    """`more` is code that changes `settings` or `modules` before setup() is called."""
    moved = {"answer.h": None, "include/answer.h": "#define ANSWER 42\n"}
    unused = {"MANIFEST.in": None, "kernel.cu": None}
    setup = {"setup.py": SETUP.replace("# more", more)}
    return tiny(folder, moved | unused | setup | (files or {}))


def git(folder, *arguments):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    argv = ["git", *who, "-c", "protocol.file.allow=always", *arguments]
    return subprocess.check_output(argv, cwd=folder, text=True).strip()


def commit(folder, tag=None):
    """Commit everything, making the repository if there is none."""
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message", "A change")
    if tag:
        git(folder, "tag", "--annotate", "--message", "A release", tag)
    return git(folder, "rev-parse", "HEAD")


def names(folder):
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return sorted(name.as_posix() for name in files if ".git" not in name.parts)
