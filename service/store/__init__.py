"""What lasts: the database and the spool."""
