"""The entry point of `python -m feedmesh`."""

from feedmesh.cli import main

if __name__ == "__main__":
    main(prog_name="feedmesh")
