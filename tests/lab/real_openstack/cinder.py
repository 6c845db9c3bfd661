"""Cinder's API, scheduler and volume service."""

# mypy: disable-error-code="import-not-found"
from .serving import serve

# isort: split
from cinder import objects

objects.register_all()

from cinder import coordination, rpc, service  # noqa: E402
from cinder.common.config import CONF  # noqa: E402
from oslo_log import log  # noqa: E402
from oslo_service.wsgi import Loader  # noqa: E402

CONF(["--config-file", "cinder.conf"], project="cinder")
log.setup(CONF, "cinder")
rpc.init(CONF)
coordination.COORDINATOR.start()
service.Service.create(binary="cinder-volume", host="lab@empty", service_name="empty").start()
# It waits for a minute if it finds no volume service.
service.Service.create(binary="cinder-scheduler").start()
serve(Loader(CONF).load_app("osapi_volume"), 8776)
