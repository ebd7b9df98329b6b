"""From files of logs to batches of transitions.

Rows go through reading, features, prepare and store. The modules here are what those share: the config, column
conversions, hashes, row flags, the external sort, and the report of bad rows.

It may import no other package.
"""
