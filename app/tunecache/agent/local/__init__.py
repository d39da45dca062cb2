"""What a build machine keeps in TUNECACHE_DIR."""
