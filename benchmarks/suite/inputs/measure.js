// Loops, sorting, JSON, regular expressions and big numbers. It throws if any is wrong.
function check(holds, what) {
  if (!holds) throw new Error(what);
}

const composite = new Uint8Array(200000);
let primes = 0;
for (let n = 2; n < composite.length; n++) {
  if (composite[n]) continue;
  primes++;
  for (let m = n * n; m < composite.length; m += n) composite[m] = 1;
}
check(primes === 17984, "primes");

let seed = 1;
const rows = Array.from({ length: 10000 }, (_, id) => {
  seed = (seed * 48271) % 2147483647;
  return { id, value: seed, name: "row-" + seed.toString(36) };
});
rows.sort((a, b) => a.value - b.value);
check(rows.every((row, i) => !i || rows[i - 1].value < row.value), "sort");

const text = JSON.stringify(rows);
check(JSON.stringify(JSON.parse(text)) === text, "JSON");
check(text.match(/"row-[0-9a-z]+"/g).length === rows.length, "match");

let factorial = 1n;
for (let n = 2n; n <= 1000n; n++) factorial *= n;
const digits = [...factorial.toString()].reduce((sum, d) => sum + Number(d), 0);
check(digits === 10539, "factorial");

[primes, text.length, digits].join(" ");
