// http_echo.js serve ADDRESS PORT: answers each request with its body.
// http_echo.js ask ADDRESS PORT SECONDS: checks such a server, first with pauses, then under load.
'use strict';
const assert = require('assert');
const crypto = require('crypto');
const http = require('http');
const { buffer } = require('stream/consumers');
const { setTimeout: pause } = require('timers/promises');

const CONNECTIONS = 3;
// The largest is more than a link holds, so that the writer has to wait for room.
const SIZES = [1, 100, 3000, 70001, 5000011];
const [role, host, port, seconds] = process.argv.slice(2);
const noise = crypto.randomBytes(SIZES.at(-1) + 256);
let asked = 0;

function serve() {
    const server = http.createServer(async (request, response) => response.end(await buffer(request)));
    server.keepAliveTimeout = 0;
    server.listen(Number(port), host);
}

async function echo(agent, size) {
    const start = asked++ % 256;
    const body = noise.subarray(start, start + size);
    const response = await new Promise((resolve, reject) => {
        http.request({ host, port, agent, method: 'POST' }, resolve).on('error', reject).end(body);
    });
    assert(body.equals(await buffer(response)), `a wrong echo of ${size} bytes`);
}

// Each pause puts the other end to sleep in its event loop, from which the next request must wake it.
// Connections go in step, because Bun pools them across agents and could leave one nearly unused.
async function converse() {
    const agent = new http.Agent({ keepAlive: true, maxSockets: CONNECTIONS });
    const echoOnAll = (size) => Promise.all(Array.from({ length: CONNECTIONS }, () => echo(agent, size)));
    for (let i = 1; i <= 60; i++) {
        await echoOnAll(100);
        await pause(i % 20 ? 2 : seconds * 150);
    }
    const end = performance.now() + seconds * 250;
    do {
        for (const size of SIZES) {
            await echoOnAll(size);
        }
    } while (performance.now() < end);
    agent.destroy();
}

if (role === 'serve') {
    serve();
} else {
    converse();
}
