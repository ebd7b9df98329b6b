"""The base trainer, and the mechanics that it owns."""
