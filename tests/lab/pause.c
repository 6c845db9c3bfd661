/* A pod's first process: it keeps the namespaces alive until it is asked to end. */
#include <signal.h>
#include <stddef.h>

int main(void) {
  sigset_t ending;
  int received;
  sigemptyset(&ending);
  sigaddset(&ending, SIGINT);
  sigaddset(&ending, SIGTERM);
  sigprocmask(SIG_BLOCK, &ending, NULL);
  signal(SIGCHLD, SIG_IGN);
  return sigwait(&ending, &received);
}
