/* Pauses Dynamo around the Python code that implements an op. Dynamo would compile every frame that
 * starts inside a compiled function, even under an eager op. torch.compiler.disable would also
 * work, but it imports Dynamo, and costs more than a small op. */
#include "python/csrc/extension.h"

/* Returns the hook that this thread had, or NULL if PyTorch is not imported. Sets no exception. */
static PyObject *exchange_hook(PyObject *hook) {
  static PyObject *set_eval_frame;
  if (!set_eval_frame) {
    PyObject *module =
        PyDict_GetItemString(PyImport_GetModuleDict(), "torch._C._dynamo.eval_frame");
    set_eval_frame = module ? PyObject_GetAttrString(module, "set_eval_frame") : NULL;
  }
  PyObject *old = set_eval_frame ? PyObject_CallFunctionObjArgs(set_eval_frame, hook, NULL) : NULL;
  if (!old) PyErr_Clear();
  return old;
}

PyObject *python_pause_dynamo(void) { return exchange_hook(Py_None); }

void python_resume_dynamo(PyObject *hook) {
  if (hook && hook != Py_None) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(exchange_hook(hook));
    PyErr_Restore(type, value, traceback);
  }
  Py_XDECREF(hook);
}

static PyObject *call_untraced(PyObject *function, PyObject *arguments, PyObject *keywords) {
  PyObject *hook = python_pause_dynamo();
  PyObject *result = PyObject_Call(function, arguments, keywords);
  python_resume_dynamo(hook);
  return result;
}

static PyObject *untraced(PyObject *module, PyObject *function) {
  static PyMethodDef call = {"untraced", (PyCFunction)(void (*)(void))call_untraced,
                             METH_VARARGS | METH_KEYWORDS, NULL};
  return PyCFunction_New(&call, function);
}

int python_add_untraced(PyObject *module) {
  static PyMethodDef functions[] = {{"untraced", untraced, METH_O, NULL}, {0}};
  return PyModule_AddFunctions(module, functions);
}
