"""`python -m explore`."""

from explore.cli.main import main

main()
