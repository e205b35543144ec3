from agfreid.cli.main import main

main()
