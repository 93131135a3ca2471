// Ordinary small functions, as code that an encoder was not trained on.

struct node {
  struct node *left, *right;
  int key;
};

int depth(const struct node *tree) {
  if (!tree)
    return 0;
  int left = depth(tree->left), right = depth(tree->right);
  return 1 + (left > right ? left : right);
}

struct node *find(struct node *tree, int key) {
  while (tree && tree->key != key)
    tree = key < tree->key ? tree->left : tree->right;
  return tree;
}

void sort(int *values, int count) {
  for (int i = 1; i < count; ++i) {
    int value = values[i], j = i;
    for (; j > 0 && values[j - 1] > value; --j)
      values[j] = values[j - 1];
    values[j] = value;
  }
}

long search(const long *sorted, long count, long wanted) {
  long low = 0;
  while (low < count) {
    long middle = (low + count) / 2;
    if (sorted[middle] < wanted)
      low = middle + 1;
    else
      count = middle;
  }
  return low;
}

unsigned hash(const unsigned char *text) {
  unsigned value = 2166136261u;
  while (*text)
    value = (value ^ *text++) * 16777619u;
  return value;
}

int distance(const char *first, const char *second, int length, int *row) {
  for (int i = 0; first[i]; ++i) {
    int diagonal = row[0]++;
    for (int j = 1; j <= length; ++j) {
      int best = diagonal + (first[i] != second[j - 1]);
      diagonal = row[j];
      if (best > diagonal + 1)
        best = diagonal + 1;
      row[j] = best > row[j - 1] + 1 ? row[j - 1] + 1 : best;
    }
  }
  return row[length];
}

unsigned long power(unsigned long base, unsigned exponent, unsigned modulus) {
  unsigned long result = 1;
  for (; exponent; exponent >>= 1, base = base * base % modulus)
    if (exponent & 1)
      result = result * base % modulus;
  return result;
}
