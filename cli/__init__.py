"""The `netc` command: a thin layer on the Python interface."""
