"""What Gadgetron and its client expect beyond the common protocol."""

import re
from importlib.metadata import version
from xml.etree.ElementTree import ParseError

from defusedxml.ElementTree import fromstring

from lggs_core.device import n_usable_gpus
from pipelines.online.limits import Limits
from pipelines.online.wire import Id, Message, encode


def is_from_gadgetron(config: Message) -> bool:
    """Gadgetron's <connect> sends only the external's own <configuration>, or nothing if there is none."""
    if config.id is not Id.CONFIG_TEXT:
        return False
    try:
        root = fromstring(config.body)
    except (ParseError, ValueError, LookupError):
        return re.fullmatch(rb"\s*(<\?xml[^>]*>\s*)?", config.body) is not None
    is_bare = root.find("{*}version") is None and root.find("{*}stream") is None
    return root.tag.rpartition("}")[2] == "configuration" and is_bare


def response(query: Message, pipelines: list[str], limits: Limits) -> bytes:
    us, n_gpus = f"lggs {version('lggs')}", n_usable_gpus()
    answers = {
        "ismrmrd::version": version("ismrmrd"),
        "gadgetron::version": us,
        "gadgetron::build": us,
        "gadgetron::info": f"{us}, an MRD server with the pipelines {', '.join(pipelines)}",
        "gadgetron::info::memory": int(limits.memory_gb * 1e9),
        "gadgetron::info::python": 1,
        "gadgetron::info::matlab": 0,
        "gadgetron::info::cuda": int(n_gpus > 0),
        "gadgetron::cuda::devices": n_gpus,
    }
    return encode(Id.RESPONSE, str(answers.get(query.text, "Unknown query")).encode(), *query.tag)
