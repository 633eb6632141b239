"""Random nets through every target and mode, with failures shrunk. docs/fuzzing.md has more."""
