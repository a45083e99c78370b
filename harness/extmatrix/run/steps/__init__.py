"""The steps of the pipeline. Each takes a workspace and a log, and returns a Report."""
