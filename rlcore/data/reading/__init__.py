"""Files in any supported format, read as Arrow batches of one schema, and the roles of their columns.

It may import no other package.
"""
