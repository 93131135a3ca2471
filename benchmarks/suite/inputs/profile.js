// A word count, a matrix product and a tree. It throws if any is wrong.
function check(holds, what) {
  if (!holds) throw new Error(what);
}

let state = 7;
const next = (limit) => (state = (state * 16807) % 2147483647) % limit;

const words = [];
for (let i = 0; i < 8000; i++) words.push("w" + next(900).toString(16));
const counts = new Map();
for (const word of words.join(" ").replace(/w(\w)/g, "$1").split(" "))
  counts.set(word, (counts.get(word) || 0) + 1);
const ranked = [...counts].sort((a, b) => b[1] - a[1]);
check(ranked.reduce((sum, entry) => sum + entry[1], 0) === words.length, "counts");
check(JSON.parse(JSON.stringify(ranked)).length === counts.size, "JSON");

const size = 60;
const matrix = Array.from({ length: size }, () =>
  Int32Array.from({ length: size }, () => next(10)),
);
let trace = 0;
let expected = 0;
for (let i = 0; i < size; i++)
  for (let j = 0; j < size; j++) {
    let sum = 0;
    for (let k = 0; k < size; k++) sum += matrix[i][k] * matrix[j][k];
    if (i === j) trace += sum;
    expected += matrix[i][j] ** 2;
  }
check(trace === expected, "product");

function insert(node, key) {
  if (!node) return { key, left: null, right: null };
  if (key < node.key) node.left = insert(node.left, key);
  else node.right = insert(node.right, key);
  return node;
}
const weigh = (node) => (node ? 1 + weigh(node.left) + weigh(node.right) : 0);
let root = null;
for (let i = 0; i < 6000; i++) root = insert(root, next(1e6));
check(weigh(root) === 6000, "tree");

check((3n ** 2000n / 3n ** 1999n).toString() === "3", "power");

[counts.size, trace].join(" ");
