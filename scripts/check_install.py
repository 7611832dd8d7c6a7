"""Tries make install, installcheck and uninstall, with a private copy of PostgreSQL as DESTDIR."""

import argparse
import subprocess

from scripts import command_line
from scripts.cluster import REPOSITORY, Installation
from scripts.command_line import UserError


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m scripts.check_install", description=__doc__)
    parser.add_argument("--pg-config", default="pg_config", help="the installation to copy")
    options = parser.parse_args()

    with Installation(options.pg_config) as installation:
        cluster = installation.cluster({"fsync": "off"})
        for target in ("install", "installcheck", "uninstall"):
            variables = [f"PG_CONFIG={options.pg_config}", f"DESTDIR={installation.root}"]
            command = ["make", target, *variables]
            if subprocess.call(command, cwd=REPOSITORY, env=cluster.environment()) != 0:
                raise UserError(f"make {target} failed")
        if left := sorted(installation.root.rglob("gpuivfpq*")):
            raise UserError(f"make uninstall left {', '.join(map(str, left))}")
    return 0


if __name__ == "__main__":
    command_line.run(main)
