"""Processes, logs, files and this machine's resources."""
