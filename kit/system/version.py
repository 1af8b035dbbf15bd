"""The kit's version. The build reads it here, so a checkout knows it without being installed."""

VERSION = "0.6.0"
