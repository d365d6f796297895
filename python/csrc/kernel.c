/* Calls a kernel that is a Python function. */
#include "python/csrc/extension.h"

/* An entry's user data. */
typedef struct kernel {
  PyObject *function;
  PyObject *memory_formats; /* By GRAFT_FORMAT_*. */
  PyObject *layout;
  unsigned long long out_results; /* A bit for each result that the function gets in `out`. */
  int returns_numbers;            /* It then returns a tuple with an item for each result. */
} kernel;

typedef struct running {
  graft_call *call;
  const kernel *entry;
  const python_device *device;
  graft_status verdict; /* Once set, it is the call's status whatever the function does. */
} running;

static _Thread_local running *current;

/* ------------------------------------------------------------------------ Arguments */

static PyObject *array_of(const running *run, const graft_tensor *tensor) {
  return python_array_of(run->device->plugin, tensor, run->call->stream);
}

static PyObject *object_of(running *run, const graft_value *value);

/* Fills a tuple from `start` on, and consumes it on failure. */
static PyObject *fill(running *run, PyObject *tuple, Py_ssize_t start, const graft_value *values,
                      size_t count) {
  for (size_t i = 0; tuple && i < count; i++) {
    PyObject *item = object_of(run, &values[i]);
    if (!item || PyTuple_SetItem(tuple, start + (Py_ssize_t)i, item)) Py_CLEAR(tuple);
  }
  return tuple;
}

static PyObject *object_of(running *run, const graft_value *value) {
  switch (value->kind) {
    case GRAFT_KIND_NONE: Py_RETURN_NONE;
    case GRAFT_KIND_TENSOR: return array_of(run, value->tensor);
    case GRAFT_KIND_BOOL: return PyBool_FromLong(value->boolean);
    case GRAFT_KIND_INT:
    case GRAFT_KIND_DEVICE: return PyLong_FromLongLong(value->integer);
    case GRAFT_KIND_FLOAT: return PyFloat_FromDouble(value->real);
    case GRAFT_KIND_COMPLEX: return PyComplex_FromDoubles(value->parts[0], value->parts[1]);
    case GRAFT_KIND_STRING:
      return PyUnicode_FromStringAndSize(value->string, (Py_ssize_t)value->count);
    case GRAFT_KIND_LIST:
      return fill(run, PyTuple_New((Py_ssize_t)value->count), 0, value->items, value->count);
    case GRAFT_KIND_DTYPE: return python_dtype_name(value->integer);
    case GRAFT_KIND_LAYOUT: return Py_NewRef(run->entry->layout);
    case GRAFT_KIND_MEMORY_FORMAT:
      return PySequence_GetItem(run->entry->memory_formats, value->integer);
    default: run->verdict = GRAFT_DECLINED; return NULL; /* The ABI does not carry the object. */
  }
}

/* The one new result, or a tuple of them. */
static PyObject *out_of(running *run) {
  unsigned long long left = run->entry->out_results;
  const graft_value *results = run->call->results;
  if (!(left & (left - 1))) return object_of(run, &results[__builtin_ctzll(left)]);
  PyObject *tuple = PyTuple_New(__builtin_popcountll(left));
  for (Py_ssize_t i = 0; left; i++, left &= left - 1)
    tuple = fill(run, tuple, i, &results[__builtin_ctzll(left)], 1);
  return tuple;
}

static PyObject *arguments_of(running *run) {
  bool has_out = run->entry->out_results;
  PyObject *tuple = PyTuple_New(has_out + (Py_ssize_t)run->call->arg_count);
  if (tuple && has_out) {
    PyObject *out = out_of(run);
    if (!out || PyTuple_SetItem(tuple, 0, out)) Py_CLEAR(tuple);
  }
  return fill(run, tuple, has_out, run->call->args, run->call->arg_count);
}

/* ------------------------------------------------------------------------ Results */

static void store_number(PyObject *number, graft_value *out_value) {
  if (PyBool_Check(number))
    *out_value = (graft_value){.kind = GRAFT_KIND_BOOL, .boolean = number == Py_True};
  else if (PyLong_Check(number))
    *out_value = (graft_value){.kind = GRAFT_KIND_INT, .integer = PyLong_AsLongLong(number)};
  else if (PyFloat_Check(number))
    *out_value = (graft_value){.kind = GRAFT_KIND_FLOAT, .real = PyFloat_AsDouble(number)};
  else if (PyComplex_Check(number))
    *out_value =
        (graft_value){.kind = GRAFT_KIND_COMPLEX,
                      .parts = {PyComplex_RealAsDouble(number), PyComplex_ImagAsDouble(number)}};
}

static void take_result(running *run, PyObject *result, PyObject *arguments) {
  if (result == Py_NotImplemented) {
    run->verdict = GRAFT_DECLINED;
  } else if (run->entry->returns_numbers) {
    for (size_t i = 0; i < run->call->result_count && !PyErr_Occurred(); i++) {
      PyObject *number = PyTuple_GetItem(result, (Py_ssize_t)i);
      if (number) store_number(number, &run->call->results[i]);
    }
  } else if (result != Py_None &&
             !(run->entry->out_results && result == PyTuple_GetItem(arguments, 0))) {
    /* The function has probably computed a new array instead of writing to `out`. */
    Py_XDECREF(PyObject_CallMethod(run->device->plugin->adapter, "refuse_result", "(O)", result));
  }
}

/* ------------------------------------------------------------------------ Running */

static graft_status call_function(void *context) {
  running *run = context, *outer = current;
  current = run;
  PyObject *arguments = arguments_of(run);
  PyObject *result = arguments ? PyObject_Call(run->entry->function, arguments, NULL) : NULL;
  current = outer;
  if (run->verdict)
    PyErr_Clear();
  else if (result)
    take_result(run, result, arguments);
  Py_XDECREF(result);
  Py_XDECREF(arguments);
  return PyErr_Occurred() ? python_failure(run->device->plugin) : run->verdict;
}

static graft_status run_kernel(graft_call *call) {
  running run = {call, call->user_data, call->device, NULL};
  return python_run(run.device->plugin, call_function, &run);
}

int python_kernel_init(graft_kernel *out_entry, PyObject *description) {
  kernel parsed;
  unsigned long long dtypes;
  if (!PyArg_ParseTuple(description, "sKIOKpOO", &out_entry->schema, &dtypes, &out_entry->flags,
                        &parsed.function, &parsed.out_results, &parsed.returns_numbers,
                        &parsed.memory_formats, &parsed.layout))
    return -1;
  out_entry->dtypes = dtypes;
  out_entry->run = run_kernel;
  out_entry->user_data = malloc(sizeof parsed);
  if (!out_entry->user_data) return PyErr_NoMemory(), -1;
  *(kernel *)out_entry->user_data = parsed;
  return 0;
}

/* ------------------------------------------------------------------------ For the function */

static running *require_call(void) {
  if (!current) PyErr_SetString(PyExc_RuntimeError, "no kernel is running on this thread");
  return current;
}

static PyObject *current_call(PyObject *module, PyObject *unused) {
  const running *run = require_call();
  if (!run) return NULL;
  const graft_call *call = run->call;
  static const char *const precisions[] = {[GRAFT_PRECISION_HIGHEST] = "highest",
                                           [GRAFT_PRECISION_HIGH] = "high",
                                           [GRAFT_PRECISION_MEDIUM] = "medium"};
  return Py_BuildValue("siOKKOs", call->name, run->device->index, python_object_of(call->stream),
                       (unsigned long long)call->seed, (unsigned long long)call->offset,
                       call->settings->is_deterministic ? Py_True : Py_False,
                       precisions[call->settings->matmul_precision]);
}

static PyObject *allocate_result(PyObject *module, PyObject *args) {
  Py_ssize_t index;
  int dtype;
  PyObject *shape;
  running *run = require_call();
  if (!run || !PyArg_ParseTuple(args, "niO!", &index, &dtype, &PyTuple_Type, &shape)) return NULL;
  Py_ssize_t rank = PyTuple_Size(shape);
  int64_t *sizes = PyMem_Malloc((size_t)rank * sizeof *sizes);
  if (!sizes) return PyErr_NoMemory();
  for (Py_ssize_t d = 0; d < rank && !PyErr_Occurred(); d++)
    sizes[d] = PyLong_AsLongLong(PyTuple_GetItem(shape, d));

  const graft_tensor *tensor = NULL;
  if (!PyErr_Occurred() && !run->verdict) {
    const graft_host *host = run->device->plugin->host;
    current = NULL; /* Methods that Graft calls from here are not part of this kernel. */
    python_allow_nesting(true);
    run->verdict =
        host->allocate_result(run->call, (size_t)index, dtype, (int32_t)rank, sizes, &tensor);
    python_allow_nesting(false);
    current = run;
  }
  PyMem_Free(sizes);
  if (run->verdict) PyErr_SetString(PyExc_RuntimeError, "the result was not allocated");
  return PyErr_Occurred() ? NULL : array_of(run, tensor);
}

int python_add_kernel_calls(PyObject *module) {
  static PyMethodDef functions[] = {
      {"current_call", current_call, METH_NOARGS, NULL},
      {"allocate_result", allocate_result, METH_VARARGS, NULL},
      {0},
  };
  return PyModule_AddFunctions(module, functions);
}
