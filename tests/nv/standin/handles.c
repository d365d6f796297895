#include "handles.h"

#include <pthread.h>
#include <search.h>

#include "checked.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *trees[HANDLE_KINDS];

static int compare(const void *a, const void *b) {
  return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

void handle_add(handle_kind kind, const void *handle) {
  pthread_mutex_lock(&lock);
  checked(tsearch(handle, &trees[kind], compare));
  pthread_mutex_unlock(&lock);
}

void handle_remove(handle_kind kind, const void *handle) {
  pthread_mutex_lock(&lock);
  tdelete(handle, &trees[kind], compare);
  pthread_mutex_unlock(&lock);
}

CUresult handle_check(handle_kind kind, const void *handle) {
  pthread_mutex_lock(&lock);
  const bool is_alive = tfind(handle, &trees[kind], compare);
  pthread_mutex_unlock(&lock);
  return is_alive ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}
