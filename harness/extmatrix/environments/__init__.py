"""Everything that a cell needs, from pinning it in the lock to running a command in it."""
