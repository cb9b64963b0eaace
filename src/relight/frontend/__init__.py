"""Python `ast` to graph: scopes, sugared values, schema matching and control flow."""
