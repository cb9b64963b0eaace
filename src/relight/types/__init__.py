"""Types, subtyping and schemas."""
