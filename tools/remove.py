import sys

from agfreid.cli.main import main

if __name__ == "__main__":
    main(["remove", *sys.argv[1:]])
