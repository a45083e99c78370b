"""Container images: rendering a build context from the lock, and getting it into an engine."""

from extmatrix.environments.images.context import DEFAULT_BASE, ROOT, Context, held, render
