"""timm's EfficientNets in kernels that never store the expanded feature map."""

import re

from kit.models.member import Member

_NETWORKS = re.compile(r"(tf_)?efficientnet_b[0-5](a|_ap|_ns)?(\..+)?")


def covers(member: Member) -> bool:
    return bool(member.weights and _NETWORKS.fullmatch(member.network))
