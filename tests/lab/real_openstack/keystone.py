"""Keystone."""

# mypy: disable-error-code="import-not-found"
from .serving import serve

# isort: split
from keystone.server.flask.core import initialize_application

serve(initialize_application("public", config_files=["keystone.conf"]), 5000)
