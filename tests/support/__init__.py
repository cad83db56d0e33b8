"""Real parts for the tests: the command line, compilers, wheels and servers."""
