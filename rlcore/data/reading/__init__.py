"""Files in any supported format, read as Arrow batches of one schema."""
