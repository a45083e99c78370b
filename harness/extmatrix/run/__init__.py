"""A whole run, from planned cells through build and test jobs to a result folder."""
