"""Holds the version number of tunecache."""

VERSION = "0.2.0"
