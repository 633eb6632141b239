"""Where a module goes wrong, found from the values inside it. docs/locating.md explains how."""
