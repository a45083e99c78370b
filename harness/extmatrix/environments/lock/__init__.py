"""matrix.lock: every package of every cell, by version and hash."""

from extmatrix.environments.lock.document import Lock, read_lock, write_lock
from extmatrix.environments.lock.locker import Locker, StaleLockError
from extmatrix.environments.lock.torch_versions import resolve_floating
