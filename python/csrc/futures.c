/* Tells the process groups where in the program a future's callback was attached. */
#include "python/csrc/extension.h"

static void release_callback(PyObject *capsule) {
  graft_callback_release(PyCapsule_GetPointer(capsule, NULL));
}

/* `state` is a capsule and a function. */
static PyObject *call_in_place(PyObject *state, PyObject *future) {
  graft_callback *callback = PyCapsule_GetPointer(PyTuple_GetItem(state, 0), NULL);
  graft_callback_enter(callback);
  PyObject *result = PyObject_CallFunctionObjArgs(PyTuple_GetItem(state, 1), future, NULL);
  graft_callback_leave(callback);
  return result;
}

static PyObject *keep_place(PyObject *module, PyObject *args) {
  static PyMethodDef call = {"callback", call_in_place, METH_O, NULL};
  PyObject *function;
  unsigned origin;
  if (!PyArg_ParseTuple(args, "OI", &function, &origin)) return NULL;
  graft_callback *callback;
  PyThreadState *thread = PyEval_SaveThread();
  graft_status status = graft_callback_create(origin, &callback);
  PyEval_RestoreThread(thread);
  if (status) {
    graft_status_free(status);
    return PyErr_NoMemory();
  }
  PyObject *capsule = PyCapsule_New(callback, NULL, release_callback);
  if (!capsule) graft_callback_release(callback);
  PyObject *state = capsule ? Py_BuildValue("NO", capsule, function) : NULL;
  PyObject *wrapper = state ? PyCFunction_New(&call, state) : NULL;
  Py_XDECREF(state);
  return wrapper;
}

int python_add_futures(PyObject *module) {
  static PyMethodDef functions[] = {{"keep_place", keep_place, METH_VARARGS, NULL}, {0}};
  return PyModule_AddFunctions(module, functions);
}
