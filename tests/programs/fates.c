// Preloaded into a compiler, it gives the copies that are forked the fate that FATE
// names. FATE_COUNT says how many meet it, after FATE_SKIP that do not.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int is(const char *fate) { return !strcmp(getenv("FATE"), fate); }

pid_t fork(void) {
  static int forks;
  int number = forks++ - atoi(getenv("FATE_SKIP"));
  int doomed = 0 <= number && number < atoi(getenv("FATE_COUNT"));
  if (doomed && is("refused")) {
    errno = EAGAIN;
    return -1;
  }
  pid_t copy = ((pid_t (*)(void))dlsym(RTLD_NEXT, "fork"))();
  if (copy || !doomed)
    return copy;
  if (is("killed"))
    raise(SIGKILL);
  if (is("stopped"))
    raise(SIGSTOP);
  if (is("exited"))
    _exit(0);
  for (volatile int spins = is("spinning"); spins;)
    ;
  return copy;
}
