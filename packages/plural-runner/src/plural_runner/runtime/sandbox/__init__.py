"""Run each Trial's Apps under bubblewrap, and believe nothing that comes out."""
