-- Replaces the product catalogue, three products at a time. After a crash or a reload it goes on
-- from the last pass.
--
--   luajobs batch run product_import '{"products": [{"sku": "k1", "name": "Kettle"}]}'
local jobs = require "jobs"

jobs.migration("products", "CREATE TABLE products (sku TEXT PRIMARY KEY, name TEXT NOT NULL)")

local PRODUCTS_A_PASS = 3
local SAVE =
  "INSERT INTO products VALUES (?, ?) ON CONFLICT (sku) DO UPDATE SET name = excluded.name"

-- It leaves `context.finished` at 1, so it takes one pass.
jobs.operation("clear_missing", function(context, products)
  local is_listed = {}
  for _, product in ipairs(products) do
    is_listed[product.sku] = true
  end
  for row in jobs.db:each "SELECT sku FROM products" do
    if not is_listed[row.sku] then jobs.db:exec("DELETE FROM products WHERE sku = ?", row.sku) end
  end
  context.message = "Cleared the products that are gone"
end)

-- The rows of a pass and its context are committed together, so no product is imported twice.
jobs.operation("import_products", function(context, products)
  local sandbox = context.sandbox
  sandbox.done = sandbox.done or 0
  context.results.imported = context.results.imported or {}
  for i = sandbox.done + 1, math.min(sandbox.done + PRODUCTS_A_PASS, #products) do
    local product = products[i]
    jobs.db:exec(SAVE, product.sku, product.name)
    table.insert(context.results.imported, product.name)
    sandbox.done = i
    context.message = "Importing product " .. product.name
    context.finished = i / #products
  end
end)

jobs.batch("product_import", {
  title = "Importing products",
  finished = function(success, results, remaining)
    if success then
      print(("%d products imported."):format(#results.imported))
    else
      jobs.log.error("the import stopped", { at = remaining[1] and remaining[1].name })
    end
  end,
}, function(batch, args)
  assert(args.products, "the arguments need a list of products")
  batch:operation("clear_missing", args.products)
  batch:operation("import_products", args.products)
end)
