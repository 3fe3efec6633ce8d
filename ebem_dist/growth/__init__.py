"""Finding the number of components: moves, stopping rules, the growth loop and grouping."""
