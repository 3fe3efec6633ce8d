"""Reading images, a window at a time."""
