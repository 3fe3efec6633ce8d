"""From components to classes, for points and pixels alike."""
