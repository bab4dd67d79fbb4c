"""Importing a module registers its cases."""

from . import (
    event_loops,
    meters,
    postgresql,
    redis,
    runtimes,
    socket_options,
    transfers,
    web,
    zero_copy,
)
