"""Lists the functions whose machine code is most like that of one function.

compiler-opt embed --data_path=build --level=function --output=functions.parquet
python examples/similar_functions.py functions.parquet deflate_fast

With a second table from the same encoder as a third argument, it searches that one.
"""

import sys

import numpy as np
from pyarrow import parquet

table_path, wanted, *searched = sys.argv[1:]
rows = parquet.read_table(table_path).to_pylist()


def name_of(row: dict[str, str]) -> str:
    return row.get("demangled", row["function"])


def is_wanted(row: dict[str, str]) -> bool:
    """Takes a symbol, or a C++ name with or without its parameters."""
    return wanted == row["function"] or f" {wanted}(" in f" {name_of(row)}("


if not any(map(is_wanted, rows)):
    sys.exit(f"error: {table_path} has no function {wanted}. Check its name.")
# A function without live ranges has an encoding of zeros, which is like no other.
rows = [row for row in rows if any(row["encoding"])]
own = next(filter(is_wanted, rows), None)
if own is None:
    sys.exit(f"error: {wanted} has no live ranges to compare. Name another function.")
if searched:
    rows = parquet.read_table(searched[0]).to_pylist()
others = [row for row in rows if any(row["encoding"]) and row is not own]
if any(len(row["encoding"]) != len(own["encoding"]) for row in others):
    sys.exit("error: the tables are of different encoders. Make both with one.")

vectors = np.array([row["encoding"] for row in (own, *others)])
vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)

cosines = vectors[1:] @ vectors[0]
for best in np.argsort(-cosines)[:10]:
    print(f"{cosines[best]:.3f}  {name_of(others[best])}  ({others[best]['module']})")
