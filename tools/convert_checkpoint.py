import sys

from agfreid.cli.main import main

if __name__ == "__main__":
    main(["convert-checkpoint", *sys.argv[1:]])
