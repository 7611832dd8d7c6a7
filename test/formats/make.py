"""Stores indexes in the format that a build writes, for every later build to be tested on.

For a new version N, write test/formats/N/tables.sql, and run from the repository's root:

  PYTHONPATH=. build/venv/bin/python test/formats/make.py N --build-dir "$(make print-build-dir)"
"""

import argparse

from stored import StoredFormat

from scripts import command_line
from scripts.command_line import UserError
from scripts.installation import Installation


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("version", type=command_line.positive, help="the build's format version")
    command_line.add_server_options(parser)
    options = parser.parse_args()
    stored = StoredFormat(options.version)
    if stored.archive.exists():
        raise UserError(f"{stored.archive} exists, and stands for indexes that users have")

    with Installation(options.pg_config, options.build_dir) as installation:
        settings = {"fsync": "off", "autovacuum": "off", **command_line.server_settings(options)}
        cluster = installation.cluster(settings)
        with cluster.connect() as connection:
            connection.execute("CREATE EXTENSION gpuivfpq")
            cluster.run_script(stored.script)
            written = connection.execute(
                "SELECT DISTINCT format_version FROM gpuivfpq_stats, gpuivfpq_info(indexrelid)"
            ).fetchall()
        if written != [(stored.version,)]:
            raise UserError(f"this build does not write format version {stored.version}")
        stored.save(cluster)
    print(f"{stored.archive}: {stored.archive.stat().st_size:,} bytes")
    return 0


if __name__ == "__main__":
    command_line.run(main)
