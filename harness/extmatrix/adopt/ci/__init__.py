"""A matrix as the jobs of a CI server, and the files that start them."""
