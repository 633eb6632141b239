"""The Python interface. docs/python.md describes it."""
