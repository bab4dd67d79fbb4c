// http_server.js ADDRESS PORT [WORKERS]: serves ./page from memory and ./block as a stream.
'use strict';
const cluster = require('cluster');
const fs = require('fs');
const http = require('http');

const [address, port, workers] = process.argv.slice(2);
const page = fs.readFileSync('page');

function answer(request, response) {
    if (request.url === '/page') {
        response.end(page);
    } else {
        fs.createReadStream('block').pipe(response);
    }
}

if (workers && cluster.isPrimary) {
    for (let i = 0; i < Number(workers); i++) {
        cluster.fork();
    }
} else {
    http.createServer(answer).listen(Number(port), address);
}
