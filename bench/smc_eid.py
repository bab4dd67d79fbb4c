"""Gives this host an SMC enterprise id, as root. On RoCE v2, SMC-R needs a shared one.

The numbers are those of linux/genetlink.h and linux/smc.h.
"""

import os
import socket
import struct
import sys

NETLINK_GENERIC, NLMSG_ERROR, NLM_F_REQUEST, NLM_F_ACK = 16, 2, 1, 4
GENL_ID_CTRL, CTRL_CMD_GETFAMILY, CTRL_ATTR_FAMILY_ID, CTRL_ATTR_FAMILY_NAME = 16, 3, 1, 2
SMC_NETLINK_ADD_UEID, SMC_NLA_EID_TABLE_ENTRY, SMC_MAX_EID_LEN = 10, 1, 32
HEADERS = struct.Struct("=IHHIIBBxx")
ATTRIBUTE = struct.Struct("=HH")


def padded(length: int) -> int:
    return (length + 3) & ~3


def request(family: int, command: int, attribute: int, text: str) -> dict[int, bytes]:
    """Returns the attributes of the answer, which are none for a bare acknowledgement."""
    value = text.encode() + b"\0"
    body = ATTRIBUTE.pack(ATTRIBUTE.size + len(value), attribute) + value
    body = body.ljust(padded(len(body)), b"\0")
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_GENERIC) as link:
        link.send(HEADERS.pack(HEADERS.size + len(body), family, NLM_F_REQUEST | NLM_F_ACK, 0, 0,
                               command, 1) + body)
        answer = link.recv(1 << 16)
    end, kind, status = struct.unpack_from("=IH10xi", answer)
    if kind == NLMSG_ERROR and status:
        sys.exit(f"netlink refused {text.strip()}: {os.strerror(-status)}")
    found = {}
    place = HEADERS.size
    while kind != NLMSG_ERROR and place < end:
        length, key = ATTRIBUTE.unpack_from(answer, place)
        found[key] = answer[place + ATTRIBUTE.size:place + length]
        place += padded(length)
    return found


if __name__ == "__main__":
    smc = request(GENL_ID_CTRL, CTRL_CMD_GETFAMILY, CTRL_ATTR_FAMILY_NAME, "SMC_GEN_NETLINK")
    request(int.from_bytes(smc[CTRL_ATTR_FAMILY_ID], sys.byteorder), SMC_NETLINK_ADD_UEID,
            SMC_NLA_EID_TABLE_ENTRY, sys.argv[1].ljust(SMC_MAX_EID_LEN))
