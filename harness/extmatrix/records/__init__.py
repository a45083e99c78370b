"""The two formats that a run stores: run.json and bundles."""
