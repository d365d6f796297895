#include "contract/child.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "contract/breadcrumb.h"
#include "contract/contract.h"
#include "contract/fixture/clock.h"

typedef struct report {
  bool is_finished; /* A plugin that calls exit(0) has not passed. */
  int verdict;
  char message[1024];
} report;

static const char *signal_name(int number) {
  switch (number) {
    case SIGABRT: return "SIGABRT";
    case SIGBUS: return "SIGBUS";
    case SIGFPE: return "SIGFPE";
    case SIGILL: return "SIGILL";
    case SIGKILL: return "SIGKILL";
    case SIGSEGV: return "SIGSEGV";
    case SIGTRAP: return "SIGTRAP";
    default: return strsignal(number);
  }
}

/* Returns 0, ETIMEDOUT after killing the child, or the error of waitpid. */
static int await(pid_t child, double timeout_seconds, int *out_status) {
  const int64_t start_ns = clock_now_ns();
  for (pid_t ended; (ended = waitpid(child, out_status, WNOHANG)) != child;) {
    if (ended < 0 && errno != EINTR) return errno;
    const double waited_seconds = (double)(clock_now_ns() - start_ns) / SECOND_NS;
    if (timeout_seconds > 0 && waited_seconds > timeout_seconds) {
      kill(child, SIGKILL);
      /* A process that is stuck in a driver may never die, so this wait is short. */
      for (int i = 0; i < 1000 && !waitpid(child, out_status, WNOHANG); i++)
        clock_sleep(MILLISECOND_NS);
      return ETIMEDOUT;
    }
    clock_sleep(MILLISECOND_NS);
  }
  return 0;
}

static int await_verdict(pid_t child, const report *shared, double timeout_seconds, char *message,
                         size_t message_bytes) {
  int status = 0;
  const int error = child < 0 ? errno : await(child, timeout_seconds, &status);
  char place[512];
  breadcrumb_describe(place, sizeof place);
  if (error == ETIMEDOUT) {
    snprintf(message, message_bytes, "hung for %g s %s", timeout_seconds, place);
  } else if (error) {
    snprintf(message, message_bytes, "cannot run a child process: %s", strerror(error));
  } else if (WIFSIGNALED(status)) {
    snprintf(message, message_bytes, "crashed with %s %s", signal_name(WTERMSIG(status)), place);
  } else if (WEXITSTATUS(status) || !shared->is_finished) {
    snprintf(message, message_bytes, "exited with status %d %s", WEXITSTATUS(status), place);
  } else {
    snprintf(message, message_bytes, "%.*s", (int)sizeof shared->message, shared->message);
    return shared->verdict;
  }
  return GRAFT_CONTRACT_BROKEN;
}

int child_run(child_check *check, void *context, double timeout_seconds, char *message,
              size_t message_bytes) {
  report *shared =
      mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) {
    snprintf(message, message_bytes, "cannot share memory with a child: %s", strerror(errno));
    return GRAFT_CONTRACT_BROKEN;
  }
  fflush(NULL);
  const pid_t parent = getpid(), child = fork();
  if (!child) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    shared->verdict = check(context, shared->message, sizeof shared->message);
    shared->is_finished = true;
    fflush(NULL);
    _exit(0);
  }
  const int verdict = await_verdict(child, shared, timeout_seconds, message, message_bytes);
  munmap(shared, sizeof *shared);
  return verdict;
}
