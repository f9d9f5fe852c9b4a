-- Reads and writes JSON. Unlike jobs.json, it checks no options, and raises on all bad input.

---@class jobs.bindings.json
---@field null userdata
---@field array fun(list?: table): table
---@field encode fun(value: any, options?: table): string
---@field decode fun(text: string): any
---Iterates over the line numbers and values of a "jsonl" or "json" file. "-" is standard input.
---@field items fun(path: string, format?: string): function, nil, nil, any
---Does the same for a text.
---@field items_from fun(text: string, name?: string): function, nil, nil, any
local native = require "jobs.native.json"

return native
