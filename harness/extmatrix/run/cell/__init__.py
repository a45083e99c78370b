"""One job's folder and environment, and what runs commands in it."""
