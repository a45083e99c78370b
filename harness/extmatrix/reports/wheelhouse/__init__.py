"""The wheels that passed in a run, as a static package index."""
