"""Users' own classes: finding them by name, shipping their source, and noticing when they change.

It may import no other package.
"""
