"""A real Ray cluster in a network namespace that has loopback alone.

Each node also has mounts of its own: its store lies over the driver's, at the same path since
conda prefixes hold theirs, and an empty folder lies over the projects. So no disk is shared.
"""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from extmatrix.environments.store import Store
from support import COMMAND, require

ADDRESS = "127.0.0.2:6379"
_RAY = [sys.executable, "-m", "ray.scripts.scripts"]
# At 0, on any system, Ray takes loopback for its address and looks for no route out.
_MANY_MACHINES = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
_OWN_MOUNTS = 'mount --bind "$1" "$2" && mount -t tmpfs none "$3" && shift 3 && exec "$@"'


def wait_for(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return found


class Network:
    def __init__(self, folder):
        """`folder` must have a short path: Ray puts Unix sockets under it."""
        as_root = os.getuid() == 0
        unshare = ["unshare", "--net", *([] if as_root else ["--map-root-user"])]
        path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
        tools = all(shutil.which(name, path=path) for name in ("unshare", "nsenter", "ip"))
        allowed = tools and subprocess.run([*unshare, "true"], check=False).returncode == 0
        require(allowed, "unshare, nsenter, ip and the right to make namespaces")
        self.folder = folder
        self.projects = folder / "projects"
        self.projects.mkdir()
        kept = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("RAY_") and not name.lower().endswith("_proxy")
        }
        # Without this file in its home, a head node asks which cloud it is in.
        (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        self.env = kept | {
            "PATH": path,
            "HOME": str(folder),
            "EXTMATRIX_CACHE": str(Store.default().root),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_TMPDIR": str(folder),
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            _MANY_MACHINES: "0",
        }
        script = "ip link set lo up && ip -o link && exec cat"
        holder = subprocess.Popen(
            [*unshare, "sh", "-c", script],
            env=self.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._started = [holder]
        assert b" lo: " in holder.stdout.readline()
        self._namespace = Path(f"/proc/{holder.pid}/ns/net").readlink()
        assert self._namespace != Path("/proc/self/ns/net").readlink()
        user = [] if as_root else ["--user", "--preserve-credentials"]
        self._enter = ["nsenter", "--target", str(holder.pid), "--net", *user]

    def start(self, command, env=None, **options):
        command = [*self._enter, *map(str, command)]
        self._started.append(subprocess.Popen(command, env=self.env | (env or {}), **options))
        return self._started[-1]

    def extmatrix(self, *arguments, cwd, address=ADDRESS, env=None):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        env = {"RAY_ADDRESS": address, **(env or {})}
        return self.start([*COMMAND, *arguments], env, cwd=cwd, **streams)

    def add_node(self, name, entries, *options, env=None):
        """Start a node with one CPU, whose store holds these entries. The first is the head."""
        store, ours = self.folder / name, Store.default()
        number = 2 + len(list(self.folder.glob("*/entries")))
        (store / "entries").mkdir(parents=True)
        for entry in entries:
            linked = subprocess.run(["cp", "-al", ours.entries / entry, store / "entries"])
            if linked.returncode:  # another file system
                subprocess.run(["cp", "-af", ours.entries / entry, store / "entries"], check=True)
        role = ["--head", "--include-dashboard=false"] if number == 2 else ["--address", ADDRESS]
        command = [
            *("unshare", "--mount", "sh", "-c", _OWN_MOUNTS, "sh", store, ours.root, self.projects),
            *(*_RAY, "start", *role, "--disable-usage-stats", "--block", "--num-cpus=1"),
            *(f"--node-ip-address=127.0.0.{number}", f"--node-name={name}"),
            *(f"--object-store-memory={100 << 20}", "--num-gpus=0", *options),
        ]
        env = {"PYTHONUNBUFFERED": "1", _MANY_MACHINES: str(int(number > 2)), **(env or {})}
        # A raylet gives its agents a fixed time to start, which a busy machine can miss.
        if not any(self._starts(command, env, name) for _ in range(3)):
            logs = (*self.folder.glob("*.log"), *self.folder.glob("ray/*/logs/raylet*.err"))
            raise AssertionError("".join(each.read_text() for each in logs))

    def _starts(self, command, env, name):
        log = self.folder / f"{name}.log"
        with log.open("w") as file:
            node = self.start(command, env, cwd=self.folder, stdout=file, stderr=file)
        wait_for(lambda: node.poll() is not None or "runtime started" in log.read_text(), name)
        return node.poll() is None

    def processes(self):
        """Those in this namespace, which all descend from the ones started here."""
        found = []
        for link in Path("/proc").glob("[0-9]*/ns/net"):
            with suppress(OSError):
                found += [int(link.parts[2])] if link.readlink() == self._namespace else []
        return found

    def kill_above(self, pid, mark):
        """Kill the nearest ancestor in this namespace whose command line holds `mark`, if any."""
        ours = self.processes()
        while pid in ours:
            if mark in Path(f"/proc/{pid}/cmdline").read_bytes():
                os.kill(pid, signal.SIGKILL)
                return True
            pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
        return False

    def close(self):
        holder, *others = self._started
        while left := set(self.processes()) - {holder.pid}:
            for pid in left:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.05)
        for started in (*others, holder):
            with started:
                started.kill()
