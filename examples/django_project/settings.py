import os

INSTALLED_APPS = ["django.contrib.postgres", "catalog"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
# The other PG* variables fill in the rest.
DATABASES = {
    "default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}
}
