"""Importing a module registers its cases."""

from . import meters, postgresql, redis, runtimes, transfers, web
