"""What `init` and `check` say about logs, and the tests of them that the verdict shares. Training needs none of it.

It may import `data`.
"""
