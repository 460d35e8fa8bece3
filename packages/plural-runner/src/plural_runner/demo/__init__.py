"""`plural demo`. The files in `project/` are copied for the user, and never imported here."""
