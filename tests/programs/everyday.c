// Further ordinary functions, as code that a user has labels for.

int length(const char *text) {
  int count = 0;
  while (text[count])
    ++count;
  return count;
}

int compare(const char *a, const char *b) {
  while (*a && *a == *b)
    ++a, ++b;
  return *a - *b;
}

long parse(const char *text, int base) {
  long value = 0;
  for (; *text >= '0' && *text < '0' + base; ++text)
    value = value * base + (*text - '0');
  return value;
}

unsigned gcd(unsigned a, unsigned b) {
  while (b) {
    unsigned rest = a % b;
    a = b, b = rest;
  }
  return a;
}

int clamp(int value, int low, int high) {
  return value < low ? low : value > high ? high : value;
}

struct link {
  struct link *next;
  long value;
};

struct link *merge(struct link *a, struct link *b) {
  struct link first, *last = &first;
  for (; a && b; last = last->next)
    if (a->value <= b->value)
      last->next = a, a = a->next;
    else
      last->next = b, b = b->next;
  last->next = a ? a : b;
  return first.next;
}

void sift(long *heap, long size, long at) {
  for (long child; (child = 2 * at + 1) < size; at = child) {
    child += child + 1 < size && heap[child + 1] > heap[child];
    if (heap[at] >= heap[child])
      return;
    long held = heap[at];
    heap[at] = heap[child], heap[child] = held;
  }
}

int partition(int *values, int low, int high) {
  int pivot = values[(low + high) / 2];
  for (;; ++low, --high) {
    while (values[low] < pivot)
      ++low;
    while (values[high] > pivot)
      --high;
    if (low >= high)
      return high;
    int held = values[low];
    values[low] = values[high], values[high] = held;
  }
}

char *trim(char *text, char *end) {
  while (text != end && *text == ' ')
    ++text;
  while (end != text && (end[-1] == ' ' || end[-1] == '\n'))
    *--end = 0;
  return text;
}

long probe(const long *table, long size, long key) {
  for (long tries = 0, at = key * 31 % size; tries < size; ++tries) {
    if (!table[at] || table[at] == key)
      return at;
    at = at + 1 == size ? 0 : at + 1;
  }
  return -1;
}

int is_prime(int number) {
  for (int factor = 2; factor * factor <= number; ++factor)
    if (number % factor == 0)
      return 0;
  return number > 1;
}

int next_line(const char *text, int at, int size, int *words) {
  for (int inside = 0; at < size && text[at] != '\n'; ++at) {
    *words += !inside && text[at] != ' ';
    inside = text[at] != ' ';
  }
  return at + 1;
}
