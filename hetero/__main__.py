"""`python -m hetero`, which a debugger or a profiler can start."""

from hetero.cli import main

if __name__ == "__main__":
    main()
