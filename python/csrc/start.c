/* Lets Python start a plugin that probes late, and lend plugins a key-value store. */
#include "python/csrc/extension.h"

static PyObject *store; /* starting.Store */

/* Needs the GIL, and consumes the result of a call. */
static graft_status status_of(PyObject *result) {
  Py_XDECREF(result);
  if (result) return NULL;
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  PyObject *text = PyObject_Str(error);
  PyObject *bytes = text ? PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace") : NULL;
  PyErr_Clear();
  graft_status status =
      graft_status_make(GRAFT_CODE_FAILED, "%s", bytes ? PyBytes_AsString(bytes) : "Python failed");
  PyObject *held[] = {type, error, traceback, text, bytes};
  for (size_t i = 0; i < sizeof held / sizeof(PyObject *); i++) Py_XDECREF(held[i]);
  return status;
}

static graft_status no_interpreter(void) {
  return graft_status_make(GRAFT_CODE_FAILED, "Python has ended");
}

graft_status python_start(void *function) {
  if (!Py_IsInitialized()) return no_interpreter();
  const PyGILState_STATE state = PyGILState_Ensure();
  graft_status status = status_of(PyObject_CallNoArgs(function));
  PyGILState_Release(state);
  return status;
}

static graft_status put(const graft_store *self, const char *key, const void *bytes,
                        size_t size_bytes) {
  if (!Py_IsInitialized()) return no_interpreter();
  const PyGILState_STATE state = PyGILState_Ensure();
  PyObject *hook = python_pause_dynamo();
  graft_status status = status_of(
      PyObject_CallMethod(store, "put", "sy#", key, bytes ? bytes : "", (Py_ssize_t)size_bytes));
  python_resume_dynamo(hook);
  PyGILState_Release(state);
  return status;
}

static graft_status get(const graft_store *self, const char *key, int64_t timeout_ms,
                        void (*take)(void *context, const void *bytes, size_t size_bytes),
                        void *context) {
  if (!Py_IsInitialized()) return no_interpreter();
  const PyGILState_STATE state = PyGILState_Ensure();
  PyObject *hook = python_pause_dynamo();
  PyObject *value = PyObject_CallMethod(store, "get", "sL", key, (long long)timeout_ms);
  python_resume_dynamo(hook);
  const bool is_absent = value && !PyBytes_Check(value);
  if (value && !is_absent) take(context, PyBytes_AsString(value), (size_t)PyBytes_Size(value));
  graft_status status = status_of(value);
  PyGILState_Release(state);
  return is_absent ? GRAFT_DECLINED : status;
}

PyObject *python_lend_store(PyObject *module, PyObject *given) {
  static const graft_store functions = {sizeof functions, put, get};
  store = Py_NewRef(given);
  graft_host_set_store(&functions);
  Py_RETURN_NONE;
}
