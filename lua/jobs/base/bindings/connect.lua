-- Runs statements on another database. A checkout is one job's use of a pooled connection.

---@class jobs.bindings.connect
---The caller must keep the pool for good.
---@field pool fun(options: table): any
---The result must be closed. The end of its job closes it too.
---@field checkout fun(pool: any, outlasts_call: boolean): any
---@field is_closed fun(checkout: any): boolean
---Returns the executing job's serial number, or 0 outside a job.
---@field job fun(): integer
---@field exec fun(checkout: any, in_transaction: boolean, sql: string, ...: any): integer
---@field query fun(checkout: any, in_transaction: boolean, sql: string, ...: any): jobs.Row[]
---@field one fun(checkout: any, in_transaction: boolean, sql: string, ...: any): jobs.Row?
---@field value fun(checkout: any, in_transaction: boolean, sql: string, ...: any): any
---Returns the first rows, and whether there are more to fetch.
---@field each fun(checkout: any, in_transaction: boolean, sql: string, ...: any): any, boolean
---Does the same for the next rows. Given a spill, it puts them there.
---@field fetch fun(checkout: any, spill?: any): any, boolean
---Makes a temporary file for rows, which must be closed.
---@field spill fun(): any
---@field read fun(spill: any): jobs.Row[]?
---@field blob fun(bytes: string): userdata
---This message handler keeps the place of an error that will be raised again.
---@field note_traceback fun(err: any): any
local native = require "jobs.native.connect"

return native
