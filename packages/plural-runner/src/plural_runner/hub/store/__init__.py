"""What the hub keeps. Every function takes a connection, and works inside one project."""
