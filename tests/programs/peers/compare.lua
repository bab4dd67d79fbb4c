-- Makes wrk compare every body with the file that is named after "--".
local threads = {}
right, wrong = 0, 0

function setup(thread)
    table.insert(threads, thread)
end

function init(arguments)
    expected = assert(io.open(arguments[1], "rb")):read("*a")
end

function response(status, _, body)
    if status == 200 and body == expected then
        right = right + 1
    else
        wrong = wrong + 1
    end
end

function done(summary)
    for _, thread in ipairs(threads) do
        right = right + thread:get("right")
        wrong = wrong + thread:get("wrong")
    end
    local errors = summary.errors
    print(string.format("right=%d wrong=%d connect=%d read=%d write=%d timeout=%d",
        right, wrong, errors.connect, errors.read, errors.write, errors.timeout))
end
