/* Prints a last line only if the process exits with success. Python's atexit handlers cannot see
 * the exit status. */
#include "python/csrc/extension.h"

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

int python_add_exit(PyObject *module) {
  static PyMethodDef functions[] = {
      {"print_on_success", print_on_success, METH_VARARGS, NULL},
      {0},
  };
  return PyModule_AddFunctions(module, functions);
}
