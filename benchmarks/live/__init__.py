"""Half a year in the life of a policy."""
