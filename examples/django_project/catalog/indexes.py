from django.contrib.postgres.indexes import PostgresIndex


class GpuIvfPqIndex(PostgresIndex):
    suffix = "gpuivfpq"  # Django names the access method by this.
