"""This release of tunecache."""

VERSION = "0.1.0"
