import sys

from agfreid.cli.main import main

if __name__ == "__main__":
    main(["extract-tracklets", *sys.argv[1:]])
