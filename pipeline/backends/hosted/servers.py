# TEMPORARY: delete this whole file. See /tmp/tools/renames/providers.txt.
from pipeline.backends.hosted.provider import ServerProfile
from pipeline.backends.hosted.registry import NAMED_SERVERS
from pipeline.backends.model_entry import HostedModel

SERVERS = NAMED_SERVERS


def address_of(model: HostedModel) -> str:
    return model.address


def server_of(model: HostedModel, base_url: str) -> ServerProfile:
    return model.server_profile


def is_self_hosted(model: HostedModel, base_url: str) -> bool:
    return model.is_self_hosted
