"""Lists the functions whose machine code is most like that of one function.

compiler-opt embed --data_path=build --level=function --output=functions.parquet
python examples/similar_functions.py functions.parquet deflate_fast
"""

import sys

import numpy as np
from pyarrow import parquet

table_path, wanted = sys.argv[1:]
table = parquet.read_table(table_path)
names, modules = table["function"].to_pylist(), table["module"].to_pylist()
if wanted not in names:
    sys.exit(f"error: {table_path} has no function {wanted}. Give its mangled name.")

vectors = np.array(table["encoding"].to_pylist())
vectors -= vectors.mean(axis=0)  # What all functions share tells none of them apart.
vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9

own = names.index(wanted)
cosines = vectors @ vectors[own]
for row in [row for row in np.argsort(-cosines) if row != own][:10]:
    print(f"{cosines[row]:.3f}  {names[row]}  ({modules[row]})")
