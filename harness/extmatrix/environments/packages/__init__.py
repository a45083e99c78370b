"""Resolving and installing conda packages and wheels, through this machine's mirrors."""
