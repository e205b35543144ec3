import sys

from agfreid.cli.main import main

if __name__ == "__main__":
    main(["index", *sys.argv[1:]])
