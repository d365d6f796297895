/* Prints a last line only if the process exits with success. Python's atexit handlers cannot see
 * the exit status. Also makes the ledger of unused.py, which decides on that line. */
#include "python/csrc/extension.h"

#include <sys/mman.h>

static void print_if_successful(int status, void *line) {
  if (status == 0) fputs(line, stderr);
  free(line);
}

static PyObject *print_on_success(PyObject *module, PyObject *args) {
  const char *line;
  if (!PyArg_ParseTuple(args, "y", &line)) return NULL;
  char *copy = strdup(line);
  if (!copy || on_exit(print_if_successful, copy) != 0) {
    free(copy);
    return PyErr_NoMemory();
  }
  Py_RETURN_NONE;
}

static PyObject *create_memory_file(PyObject *module, PyObject *args) {
  const char *name;
  if (!PyArg_ParseTuple(args, "s", &name)) return NULL;
  const int descriptor = memfd_create(name, MFD_CLOEXEC);
  return descriptor < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(descriptor);
}

int python_add_exit(PyObject *module) {
  static PyMethodDef functions[] = {
      {"print_on_success", print_on_success, METH_VARARGS, NULL},
      {"create_memory_file", create_memory_file, METH_VARARGS, NULL},
      {0},
  };
  return PyModule_AddFunctions(module, functions);
}
