"""One episode: its rules, free of I/O, and the thin doors that lead to them."""
