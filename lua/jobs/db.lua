-- jobs.db: the user's own tables in the store. Parameters are written as `?`.
local native = require "jobs.base.bindings.db"

---@alias jobs.Row table<string, any>

---@class jobs.db
local db = {}

---Runs a statement, or several without parameters, and returns how many rows it changed.
---@type fun(self: jobs.db, sql: string, ...: any): integer
db.exec = native.exec

---All rows, each keyed by its column names.
---@type fun(self: jobs.db, sql: string, ...: any): jobs.Row[]
db.query = native.query

---The first row, or nil.
---@type fun(self: jobs.db, sql: string, ...: any): jobs.Row?
db.one = native.one

---The first column of the first row, or nil.
---@type fun(self: jobs.db, sql: string, ...: any): any
db.value = native.value

---An iterator over the rows, which holds only a few in memory until the job writes or waits.
---@type fun(self: jobs.db, sql: string, ...: any): fun(): jobs.Row?
db.each = native.each

---Marks a parameter as a blob. A plain string is one only if it is not valid text.
---@type fun(bytes: string): userdata
db.blob = native.blob

return db
