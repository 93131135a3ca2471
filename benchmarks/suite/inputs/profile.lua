-- A word count, a matrix product and a tree. It fails if any is wrong.
local state = 7
local function draw(limit)
  state = state * 16807 % 2147483647
  return state % limit
end

local words, counts, ranked, total = {}, {}, {}, 0
for i = 1, 30000 do words[i] = string.format("w%x", draw(3000)) end
for word in table.concat(words, " "):gsub("w", ""):gmatch("%x+") do
  counts[word] = (counts[word] or 0) + 1
end
for word, count in pairs(counts) do
  ranked[#ranked + 1] = word
  total = total + count
end
table.sort(ranked)
assert(total == #words)

local size, matrix, trace, expected = 90, {}, 0, 0
for i = 1, size do
  matrix[i] = {}
  for j = 1, size do matrix[i][j] = draw(10) end
end
for i = 1, size do
  for j = 1, size do
    local sum = 0
    for k = 1, size do sum = sum + matrix[i][k] * matrix[j][k] end
    if i == j then trace = trace + sum end
    expected = expected + matrix[i][j] ^ 2
  end
end
assert(trace == expected)

local function insert(node, key)
  if not node then return { key = key } end
  local side = key < node.key and "left" or "right"
  node[side] = insert(node[side], key)
  return node
end
local function weigh(node) return node and 1 + weigh(node.left) + weigh(node.right) or 0 end
local root
for _ = 1, 15000 do root = insert(root, draw(1000000)) end
assert(weigh(root) == 15000)

print(#ranked, ranked[1], trace)
