"""From a user's problem to its cause: a bug report, a bisection or a check of their machine."""
