// Runs out of registers on any target, so compiling it makes eviction
// decisions. That shows whether the plugin, or a policy, works with a compiler.

#define FOUR(Do, N) Do(N##0) Do(N##1) Do(N##2) Do(N##3)
#define SIXTEEN(Do, N)                                                         \
  FOUR(Do, N##0) FOUR(Do, N##1) FOUR(Do, N##2) FOUR(Do, N##3)
#define ALL(Do) SIXTEEN(Do, 1) SIXTEEN(Do, 2) SIXTEEN(Do, 3)
#define LOAD(N) long Value##N = *Port;
#define WAIT(N) *Port = 0, *Port = 0, *Port = 0, *Port = 0, *Port = 0;
#define STORE(N) *Port = Value##N;

void probe(volatile long *Port) {
  // A range policy passes over a function that has no loop, or that has enough
  // registers for much of its length.
  while (*Port) {
    ALL(LOAD)
    ALL(WAIT)
    ALL(STORE)
  }
}
