-- Loops, sorting, patterns, packing and coroutines. It fails if any is wrong.
local composite, primes = {}, 0
for n = 2, 199999 do
  if not composite[n] then
    primes = primes + 1
    for m = n * n, 199999, n do composite[m] = true end
  end
end
assert(primes == 17984)

local seed, values = 1, {}
for i = 1, 20000 do
  seed = seed * 48271 % 2147483647
  values[i] = seed
end
assert(values[10000] == 399268537)
table.sort(values)
for i = 2, #values do assert(values[i - 1] < values[i]) end

local text, found = table.concat(values, ","), 0
for digits in text:gmatch("%d+") do
  found = found + 1
  assert(tonumber(digits) == values[found])
  assert(string.unpack(">i6", string.pack(">i6", values[found])) == values[found])
end
assert(found == #values)

local sum = 0
for n in coroutine.wrap(function()
  for i = 1, 20000 do coroutine.yield(i) end
end) do sum = sum + n end
assert(sum == 200010000)

print(primes, #text, sum)
