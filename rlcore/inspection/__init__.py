"""What `init` and `check` say about logs. Training needs none of it.

It may import `data`.
"""
