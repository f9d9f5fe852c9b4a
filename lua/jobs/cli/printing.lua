-- Sends `print` to the log, so that a script cannot garble a command's own output.
local printing = {}

---`luajobs exec` sets this, since its script prints to standard output, though its jobs do not.
printing.to_output = false

function printing.install()
  local plain_print, current_job = print, require("jobs.base.bindings.job").current
  rawset(_G, "print", function(...)
    if printing.to_output and not current_job() then return plain_print(...) end
    local words = table.pack(...)
    for i = 1, words.n do
      words[i] = tostring(words[i])
    end
    require("jobs.log").info(table.concat(words, " "))
  end)
end

return printing
