"""A compiled model under a name: its summary, its files, and writing them safely."""
