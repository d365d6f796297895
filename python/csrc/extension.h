/* Shared by the files that turn a Python device into a plugin. Functions need the GIL unless they
 * say otherwise. Those that return an object or an int report failure as Python's C API does. */
#ifndef GRAFT_PYTHON_H
#define GRAFT_PYTHON_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <structmember.h>
#include <time.h>
#include <unistd.h>
#include "runtime/api.h"

typedef struct python_plugin python_plugin;

typedef struct python_device {
  python_plugin *plugin;
  int32_t index;
} python_device;

/* Never freed, and neither is anything that it refers to. */
struct python_plugin {
  graft_plugin table;
  graft_memory_ops memory;
  graft_stream_ops streams;
  graft_kernel_ops kernels;
  _Atomic(const graft_host *) host;
  PyObject *adapter; /* _pydevice/adapter.py */
  PyObject *array;   /* Device.array */
  int reuses_arrays;
  python_device devices[GRAFT_MAX_DEVICES];
};

/* A storage, stream or event, as the host holds it. */
typedef struct python_handle {
  struct python_handle *next; /* Once it is released. */
  PyObject *object;
  PyObject *release; /* Called with the object. */
  PyObject *arrays;  /* Those kept for a storage, or NULL. */
} python_handle;

/* Lends the object of a handle, or None. */
static inline PyObject *python_object_of(const void *handle) {
  return handle ? ((const python_handle *)handle)->object : Py_None;
}

/* ------------------------------------------------------------------ interpreter.c */

extern const graft_interpreter python_interpreter;
graft_status python_block(void (*acquire)(void *lock), void *lock); /* A graft_blocker. */

/* Runs `task` with the GIL, from any thread, whether or not it holds the GIL. */
graft_status python_run(const python_plugin *plugin, graft_status (*task)(void *context),
                        void *context);

/* Set this while a task calls a service of graft_host, which may call the plugin again. */
void python_allow_nesting(bool is_allowed);

/* Consumes the handle. Runs no Python and takes no lock, so it is safe anywhere and at any time. */
void python_release_later(python_handle *handle);

/* Turns the exception that is set into a status. */
graft_status python_failure(const python_plugin *plugin);

/* If the message came from a Python exception that is still stored, raises that exception again. */
int python_reraise(const char *message);

int python_add_interpreter(PyObject *module);

/* ------------------------------------------------------------------ dynamo.c */

/* Dynamo traces nothing on this thread until the result, which may be NULL, is given back. */
PyObject *python_pause_dynamo(void);
void python_resume_dynamo(PyObject *hook);
int python_add_untraced(PyObject *module);

/* ------------------------------------------------------------------ exit.c */

int python_add_exit(PyObject *module);

/* ------------------------------------------------------------------ futures.c */

int python_add_futures(PyObject *module);

/* ------------------------------------------------------------------ operand.c */

/* What Device.array makes of a kernel's tensor. */
PyObject *python_array_of(const python_plugin *plugin, const graft_tensor *tensor,
                          const void *stream);

PyObject *python_operand_of_span(const graft_span *span, const void *stream);
PyObject *python_dtype_name(int64_t dtype);
int python_add_operand(PyObject *module);

/* ------------------------------------------------------------------ kernel.c */

/* Fills a kernel entry from an `Entry` of _pydevice/entries.py, which must live as long as the
 * process. */
int python_kernel_init(graft_kernel *out_entry, PyObject *description);
int python_add_kernel_calls(PyObject *module);

/* ------------------------------------------------------------------ start.c */

/* Calls a function of no arguments, from any thread, whether or not it holds the GIL. */
graft_status python_start(void *function);

PyObject *python_lend_store(PyObject *module, PyObject *store);

/* ------------------------------------------------------------------ trampolines.c */

int python_add_trampolines(PyObject *module);

#endif
