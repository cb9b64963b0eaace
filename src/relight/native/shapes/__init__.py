"""Sizes that change from call to call. Start at `symbolic`, which is their algebra."""
