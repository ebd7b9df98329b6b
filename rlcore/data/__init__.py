"""From files of logs to batches of transitions."""
