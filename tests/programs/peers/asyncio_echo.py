"""asyncio_echo.py ADDRESS PORT: echoes one connection, then exits."""

import asyncio
import sys


async def main(address, port):
    served = asyncio.Event()

    async def echo(reader, writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
        writer.close()
        await writer.wait_closed()
        served.set()

    async with await asyncio.start_server(echo, address, int(port)):
        await served.wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
