"""Modules from any producer: reading one, and binding its signature to a net's."""
