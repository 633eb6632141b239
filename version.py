"""netc's version, which a checkout has even where it isn't installed."""

VERSION = "0.1.0"
