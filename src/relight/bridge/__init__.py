"""Everything that imports torch. It is reached only by programs that have imported it themselves."""
