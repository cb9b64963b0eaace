"""What `import relight` offers. Converts values at the boundary, and picks the engine."""
