"""What a project needs to start using extmatrix: its first matrix, and its CI files."""
