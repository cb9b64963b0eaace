"""Everything that imports torch. Only programs that have imported it themselves get here."""
