"""Says where the time of a call goes, step by step or line by line."""
