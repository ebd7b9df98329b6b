"""Encoder, network and choice of action as one object: what is judged is what ships."""
