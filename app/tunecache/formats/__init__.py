"""One module for each kind of key and each file format."""
