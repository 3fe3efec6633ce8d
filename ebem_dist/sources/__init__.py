"""Finding and reading images and point sets."""
