"""From stored labels to numbers: scores against a truth, and summaries of classes and objects."""
