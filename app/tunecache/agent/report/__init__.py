"""What a job has done, for its record on the server, its summary and its lock file."""
