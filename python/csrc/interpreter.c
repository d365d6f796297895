/* Every call from the plugin ABI into Python goes through this file. Three rules prevent deadlock.
 *
 * 1. The GIL is the innermost lock: a thread releases it before it waits for a lock of the runtime.
 *
 * 2. Releasing a handle runs no Python, since a destructor may run under any lock, including one of
 * the device's author. The release is queued, and done at the next call into Python.
 *
 * 3. A thread that is already in a call may not enter again, or wait for the runtime's locks. */
#include "python/csrc/extension.h"

static _Thread_local struct {
  bool is_inside;
  bool is_entering;
  bool ends_python;
} this_thread;

/* ------------------------------------------------------------------------ The end of Python */

static atomic_bool is_exit_noted;
static atomic_size_t entering_count; /* Threads that saw Python alive, and have no GIL yet. */

static void stop_entering(void) {
  if (this_thread.is_entering) entering_count--;
  this_thread.is_entering = false;
}

/* Python kills a thread that asks for the GIL during shutdown with pthread_exit, whose unwinding
 * through PyTorch's frames aborts the process. So such a thread sleeps until the process ends. */
static void sleep_for_good(void *unused) {
  stop_entering();
  for (;;) pause();
}

static PyObject *note_exit(PyObject *module, PyObject *unused) {
  this_thread.ends_python = true;
  is_exit_noted = true;
  Py_RETURN_NONE;
}

/* Runs when the module is torn down, and delays the shutdown until no thread is about to take the
 * GIL. The wait is limited, because newer Pythons put such threads to sleep without telling us. */
static void await_entering_threads(PyObject *capsule) {
  const struct timespec millisecond = {.tv_nsec = 1000000};
  for (int i = 0; i < 1000 && entering_count && !Py_IsInitialized(); i++)
    nanosleep(&millisecond, NULL);
}

/* ------------------------------------------------------------------------ Releases */

static _Atomic(python_handle *) newest_released;
static python_handle *next_to_release; /* Oldest first. Guarded by the GIL. */
static atomic_size_t released_count;   /* In both lists. */

void python_release_later(python_handle *handle) {
  released_count++;
  handle->next = newest_released;
  while (!atomic_compare_exchange_weak(&newest_released, &handle->next, handle)) {
  }
}

/* One at a time, so that a thread that is about to allocate finds the rest and releases them. */
static python_handle *take_released(void) {
  python_handle *newer = next_to_release ? NULL : atomic_exchange(&newest_released, NULL);
  for (python_handle *older; newer; newer = older) {
    older = newer->next;
    newer->next = next_to_release;
    next_to_release = newer;
  }
  python_handle *handle = next_to_release;
  if (!handle) return NULL;
  next_to_release = handle->next;
  released_count--;
  return handle;
}

static void run_releases(void) {
  bool was_interrupted = false;
  for (python_handle *handle; (handle = take_released());) {
    Py_XDECREF(handle->arrays);
    PyObject *result = PyObject_CallFunctionObjArgs(handle->release, handle->object, NULL);
    if (!result && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) {
      PyErr_Clear();
      was_interrupted = true;
    } else if (!result) {
      PyErr_WriteUnraisable(handle->release);
    }
    Py_XDECREF(result);
    Py_DECREF(handle->release);
    Py_DECREF(handle->object);
    free(handle);
  }
  if (was_interrupted) PyErr_SetInterrupt();
}

/* ------------------------------------------------------------------------ Entering */

/* Calls `visit` with the GIL and returns NULL, or else returns why it could not. */
static const char *with_gil(void (*visit)(void *context), void *context) {
  if (this_thread.is_inside)
    return "the device was used from within one of its own methods or kernels, or from a finalizer "
           "or signal handler that interrupted one; use only the CPU there";
  entering_count++;
  if (!Py_IsInitialized()) {
    entering_count--;
    if (is_exit_noted && !this_thread.ends_python) sleep_for_good(NULL);
    return "the device is written in Python, which is shutting down";
  }
  this_thread.is_entering = true;
  pthread_cleanup_push(sleep_for_good, NULL);
  PyGILState_STATE state = PyGILState_Ensure();
  stop_entering();
  this_thread.is_inside = true;
  PyObject *type, *value, *traceback; /* The caller may be on its way out with an exception. */
  PyErr_Fetch(&type, &value, &traceback);
  visit(context);
  PyErr_Restore(type, value, traceback);
  this_thread.is_inside = false;
  PyGILState_Release(state);
  pthread_cleanup_pop(false);
  return NULL;
}

void python_allow_nesting(bool is_allowed) { this_thread.is_inside = !is_allowed; }

typedef struct job {
  graft_status (*task)(void *context);
  void *context;
  graft_status status;
} job;

static void do_job(void *context) {
  job *work = context;
  PyObject *hook = python_pause_dynamo();
  if (released_count) run_releases();
  if (work) work->status = work->task(work->context);
  python_resume_dynamo(hook);
}

graft_status python_run(const python_plugin *plugin, graft_status (*task)(void *context),
                        void *context) {
  job work = {task, context, NULL};
  const char *refusal = with_gil(do_job, &work);
  const graft_host *host = plugin->host;
  return refusal ? host->fail(GRAFT_CODE_FAILED, "%s", refusal) : work.status;
}

static void flush(void) {
  if (released_count) with_gil(do_job, NULL);
}

typedef struct waiter {
  void (*acquire)(void *lock);
  void *lock;
} waiter;

static void acquire_without_gil(void *context) {
  const waiter *waiting = context;
  PyThreadState *thread = PyEval_SaveThread();
  waiting->acquire(waiting->lock);
  PyEval_RestoreThread(thread);
}

/* The limited API cannot tell whether this thread holds the GIL, so it takes it to let it go. */
graft_status python_block(void (*acquire)(void *lock), void *lock) {
  const char *refusal = with_gil(acquire_without_gil, &(waiter){acquire, lock});
  return refusal ? graft_status_make(GRAFT_CODE_FAILED, "%s", refusal) : NULL;
}

const graft_interpreter python_interpreter = {flush};

/* ------------------------------------------------------------------------ Exceptions */

graft_status python_failure(const python_plugin *plugin) {
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  if (traceback) PyException_SetTraceback(value, traceback);
  PyObject *report = PyObject_CallMethod(plugin->adapter, "report", "(O)", value);
  int code = GRAFT_CODE_FAILED;
  const char *text = "Python raised an exception, and another while describing it";
  if (!report || !PyArg_ParseTuple(report, "iy", &code, &text)) PyErr_Clear();
  const graft_host *host = plugin->host;
  graft_status status = host->fail(code, "%s", text);
  Py_XDECREF(report);
  Py_XDECREF(type);
  Py_XDECREF(value);
  Py_XDECREF(traceback);
  return status;
}

int python_reraise(const char *message) {
  PyObject *errors = PyImport_ImportModule("torch_graft._pydevice.errors");
  PyObject *result = errors ? PyObject_CallMethod(errors, "reraise", "s", message) : NULL;
  Py_XDECREF(errors);
  Py_XDECREF(result);
  return result ? 0 : -1;
}

int python_add_interpreter(PyObject *module) {
  static PyMethodDef functions[] = {{"note_exit", note_exit, METH_NOARGS, NULL}, {0}};
  PyObject *sentry = PyCapsule_New(functions, NULL, await_entering_threads);
  int result = PyModule_AddObjectRef(module, "_sentry", sentry);
  Py_XDECREF(sentry);
  return result ? result : PyModule_AddFunctions(module, functions);
}
