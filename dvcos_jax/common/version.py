"""The library's version, which the build reads and every saved model records."""

VERSION = "0.3.0"
