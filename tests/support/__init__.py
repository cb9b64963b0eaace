"""What the tests share. Each module is named for what it holds, and none has tests."""
