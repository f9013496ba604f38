"""The release's version. It is not read from package metadata, because a buildpack runs the source uninstalled."""

VERSION = "0.2.0"
