"""`python -m coopbench`."""

from coopbench.cli import app

app(prog_name="coopbench")
