"""uvloop_echo.py ADDRESS PORT: asyncio_echo.py on libuv's event loop."""

import sys

import uvloop
from asyncio_echo import main

uvloop.run(main(*sys.argv[1:]))
