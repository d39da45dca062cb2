"""The entry point of the `tunecache` command."""

import sys

from tunecache.cli import import_path


def main() -> None:
    # A server starts no job, and its workers must find the same modules as it does.
    if sys.argv[1:2] != ["serve"]:
        import_path.set_jobs_folders_aside()
    from tunecache.cli.main import main as run_command

    run_command()


if __name__ == "__main__":
    main()
