"""Job records: what each build looked up, tuned and shared."""
