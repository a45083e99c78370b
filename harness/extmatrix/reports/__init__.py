"""What people and CI servers read, made from result folders alone."""
