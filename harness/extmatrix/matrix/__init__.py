"""From matrix.yaml to planned cells, each with a verdict."""
