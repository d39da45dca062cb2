"""The agent: a job's only client of the server, with its local files, uploads and usage reports."""
