-- For wrk: asks for the shop's pages in turn. An argument is the pause between requests, in milliseconds.
local paths = { "/products/tools?page=1", "/api/orders/7", "/search?q=steel+hammer", "/products/garden?page=2" }
local requests, turn, pause_ms = {}, 0, 0

function init(arguments)
  pause_ms = tonumber(arguments[1] or 0)
  for i, path in ipairs(paths) do
    requests[i] = wrk.format("GET", path, { Cookie = "theme=dark; customer=c1042" })
  end
end

function delay()
  return pause_ms
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end
