from tunecache.cli.main import main

main()
