"""Graph to graph: analyses, the optimisations in one ordered list, and freezing."""
