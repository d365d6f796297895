/* The plugin ABI's tables for a Python device. Each slot calls the adapter's method of its name,
 * which has checked what it returns. */
#include "python/csrc/extension.h"

/* ------------------------------------------------------------------------ Calling */

typedef struct request {
  const python_plugin *plugin;
  const char *method;
  int (*take)(PyObject *result, void *out); /* Optional. Returns 0 on failure, as for "O&". */
  void *out;
  bool must_finish; /* It is a wait, after which the host reuses memory even if it failed. */
  bool cannot_fail;
  const char *format; /* Of the arguments, for Py_BuildValue. */
  va_list *values;
} request;

/* A wait that raised may have been cut short, by Ctrl-C or any signal's handler, so it is repeated.
 * A failure of the device outranks an interrupt. */
static void finish_waiting(PyObject *method, PyObject *arguments) {
  PyObject *kept[3] = {NULL, NULL, NULL};
  bool is_finished = false;
  for (int failures = 0; !is_finished;) {
    bool is_interrupt = PyErr_ExceptionMatches(PyExc_KeyboardInterrupt);
    if (failures) {
      PyErr_Clear();
    } else {
      for (size_t i = 0; i < 3; i++) Py_CLEAR(kept[i]);
      PyErr_Fetch(&kept[0], &kept[1], &kept[2]);
    }
    if (!is_interrupt && ++failures == 2) break;
    PyObject *result = PyObject_Call(method, arguments, NULL);
    is_finished = result;
    Py_XDECREF(result);
  }
  PyErr_Restore(kept[0], kept[1], kept[2]);
}

static graft_status serve(void *context) {
  const request *wanted = context;
  PyObject *method = PyObject_GetAttrString(wanted->plugin->adapter, wanted->method);
  PyObject *arguments = method ? Py_VaBuildValue(wanted->format, *wanted->values) : NULL;
  PyObject *result = arguments ? PyObject_Call(method, arguments, NULL) : NULL;
  if (arguments && !result && wanted->must_finish) finish_waiting(method, arguments);
  graft_status status = result == Py_NotImplemented ? GRAFT_DECLINED : NULL;
  if (!result || (!status && wanted->take && !wanted->take(result, wanted->out))) {
    if (wanted->cannot_fail)
      PyErr_WriteUnraisable(method);
    else
      status = python_failure(wanted->plugin);
  }
  Py_XDECREF(result);
  Py_XDECREF(arguments);
  Py_XDECREF(method);
  return status;
}

static graft_status ask(request wanted, const char *format, ...) {
  va_list values;
  va_start(values, format);
  wanted.format = format;
  wanted.values = &values;
  graft_status status = python_run(wanted.plugin, serve, &wanted);
  va_end(values);
  return status;
}

static const python_plugin *plugin_of(const void *device) {
  return ((const python_device *)device)->plugin;
}

static int index_of(const void *device) { return ((const python_device *)device)->index; }

static void discard(const void *device, graft_status status) {
  const graft_host *host = plugin_of(device)->host;
  host->discard(status);
}

#define METHOD(device, ...) ((request){.plugin = plugin_of(device), .method = __VA_ARGS__})

/* ------------------------------------------------------------------------ Arguments, for "O&" */

typedef struct span_on_stream {
  const graft_span *span;
  const void *stream;
} span_on_stream;

static PyObject *give_span(void *context) {
  const span_on_stream *given = context;
  return python_operand_of_span(given->span, given->stream);
}

#define SPAN(span, stream) give_span, (&(span_on_stream){span, stream})

typedef struct option_list {
  const graft_option *options;
  size_t count;
} option_list;

static PyObject *give_options(void *context) {
  const option_list *given = context;
  PyObject *pairs = PyList_New((Py_ssize_t)given->count);
  for (size_t i = 0; pairs && i < given->count; i++) {
    PyObject *pair = Py_BuildValue("yy", given->options[i].key, given->options[i].value);
    if (!pair || PyList_SetItem(pairs, (Py_ssize_t)i, pair)) Py_CLEAR(pairs);
  }
  return pairs;
}

/* ------------------------------------------------------------------------ Results */

/* From an object and the function that releases it. */
static int take_handle(PyObject *result, void *out) {
  PyObject *object, *release;
  if (!PyArg_ParseTuple(result, "OO", &object, &release)) return 0;
  python_handle *handle = malloc(sizeof *handle);
  if (!handle) return PyErr_NoMemory(), 0;
  *handle = (python_handle){NULL, Py_NewRef(object), Py_NewRef(release), NULL};
  *(void **)out = handle;
  return 1;
}

static int take_bool(PyObject *result, void *out) {
  *(bool *)out = result == Py_True;
  return 1;
}

static int take_count(PyObject *result, void *out) { return PyArg_Parse(result, "i", out); }

static int take_int64(PyObject *result, void *out) {
  *(int64_t *)out = PyLong_AsLongLong(result);
  return !PyErr_Occurred();
}

static int take_address(PyObject *result, void *out) {
  *(void **)out = PyLong_AsVoidPtr(result);
  return !PyErr_Occurred();
}

static int take_two_sizes(PyObject *result, void *out) {
  unsigned long long *sizes = out;
  return PyArg_ParseTuple(result, "KK", &sizes[0], &sizes[1]);
}

/* The adapter keeps the description. */
static int take_info(PyObject *result, void *out) {
  graft_device_info *info = out;
  graft_device_info whole = {.struct_size = info->struct_size};
  unsigned long long missing, alignment, largest;
  int is_pooled;
  if (!PyArg_ParseTuple(result, "yKKKp", &whole.description, &missing, &alignment, &largest,
                        &is_pooled))
    return 0;
  whole.missing_dtypes = missing;
  whole.alignment_bytes = alignment;
  whole.max_allocation_bytes = largest;
  whole.flags = is_pooled ? 0 : GRAFT_DEVICE_UNPOOLED;
  memcpy(info, &whole, whole.struct_size < sizeof whole ? whole.struct_size : sizeof whole);
  return 1;
}

/* ------------------------------------------------------------------------ Start-up */

static graft_status probe(void *context, const graft_option *options, size_t option_count,
                          int32_t *out_device_count) {
  const python_plugin *plugin = context;
  return ask(METHOD(plugin->devices, "probe", .take = take_count, .out = out_device_count), "(O&)",
             give_options, &(option_list){options, option_count});
}

static graft_status open_device(void *context, int32_t index, graft_device_info *info,
                                void **out_device) {
  python_device *device = &((python_plugin *)context)->devices[index];
  GRAFT_TRY(ask(METHOD(device, "open", .take = take_info, .out = info), "(i)", index));
  *out_device = device;
  return NULL;
}

static void close_device(void *device) {
  discard(device, ask(METHOD(device, "close", .cannot_fail = true), "(i)", index_of(device)));
}

/* ------------------------------------------------------------------------ Step 1 */

static graft_status allocate(void *device, uint64_t size_bytes, void **out_handle) {
  return ask(METHOD(device, "allocate", .take = take_handle, .out = out_handle), "(Ki)",
             (unsigned long long)size_bytes, index_of(device));
}

static void release(void *device, void *handle) { python_release_later(handle); }

static graft_status upload(void *device, void *stream, const graft_span *dst, const void *src) {
  return ask(METHOD(device, "write"), "(O&O&)", SPAN(dst, stream), PyLong_FromVoidPtr, src);
}

static graft_status download(void *device, void *stream, void *dst, const graft_span *src) {
  return ask(METHOD(device, "read"), "(O&O&)", PyLong_FromVoidPtr, dst, SPAN(src, stream));
}

static graft_status copy(void *device, void *stream, const graft_span *dst, const graft_span *src) {
  return ask(METHOD(device, "copy"), "(O&O&)", SPAN(dst, stream), SPAN(src, stream));
}

static graft_status query(void *device, uint64_t *out_free_bytes, uint64_t *out_total_bytes) {
  unsigned long long sizes[2] = {0, 0};
  GRAFT_TRY(
      ask(METHOD(device, "query", .take = take_two_sizes, .out = sizes), "(i)", index_of(device)));
  *out_free_bytes = sizes[0];
  *out_total_bytes = sizes[1];
  return NULL;
}

/* ------------------------------------------------------------------------ Step 2 */

static graft_status stream_create(void *device, bool urgent, void **out_stream) {
  return ask(METHOD(device, "stream_create", .take = take_handle, .out = out_stream), "(iO)",
             index_of(device), urgent ? Py_True : Py_False);
}

static graft_status synchronize(void *device, void *stream) {
  return ask(METHOD(device, "synchronize", .must_finish = true), "(O)", python_object_of(stream));
}

static graft_status event_record(void *device, void *stream, bool timed, void **out_event) {
  return ask(METHOD(device, "event_record", .take = take_handle, .out = out_event), "(OO)",
             python_object_of(stream), timed ? Py_True : Py_False);
}

static graft_status event_query(void *device, void *event, bool *out_complete) {
  return ask(METHOD(device, "event_query", .take = take_bool, .out = out_complete), "(O)",
             python_object_of(event));
}

static graft_status event_synchronize(void *device, void *event) {
  return ask(METHOD(device, "event_synchronize", .must_finish = true), "(O)",
             python_object_of(event));
}

static graft_status wait_for_event(void *device, void *stream, void *event_device, void *event) {
  return ask(METHOD(device, "wait"), "(OO)", python_object_of(stream), python_object_of(event));
}

static graft_status event_elapsed(void *device, void *start, void *end, int64_t *out_nanoseconds) {
  return ask(METHOD(device, "event_elapsed", .take = take_int64, .out = out_nanoseconds), "(OO)",
             python_object_of(start), python_object_of(end));
}

static graft_status pinned_allocate(void *device, uint64_t size_bytes, void **out_address) {
  return ask(METHOD(device, "pinned_allocate", .take = take_address, .out = out_address), "(K)",
             (unsigned long long)size_bytes);
}

/* Only allocating or emptying the cache calls this, never a destructor, so it may run Python. */
static void pinned_free(void *device, void *address) {
  discard(device, ask(METHOD(device, "pinned_free", .cannot_fail = true), "(O&)",
                      PyLong_FromVoidPtr, address));
}

static graft_status peer_copy(void *device, void *stream, const graft_span *dst, void *src_device,
                              const graft_span *src) {
  return ask(METHOD(device, "peer_copy"), "(O&O&)", SPAN(dst, stream), SPAN(src, stream));
}

/* ------------------------------------------------------------------------ The tables */

static bool has(PyObject *methods, const char *name) { return PyDict_GetItemString(methods, name); }

static void fill_slots(python_plugin *plugin, PyObject *methods) {
  plugin->memory = (graft_memory_ops){.struct_size = sizeof plugin->memory,
                                      .allocate = allocate,
                                      .free = release,
                                      .write = upload,
                                      .read = download,
                                      .copy = has(methods, "copy") ? copy : NULL,
                                      .query = has(methods, "query") ? query : NULL};
  plugin->streams = (graft_stream_ops){
      .struct_size = sizeof plugin->streams,
      .create = stream_create,
      .release = release,
      .synchronize = synchronize,
      .event_record = event_record,
      .event_release = release,
      .event_query = event_query,
      .event_synchronize = event_synchronize,
      .wait = wait_for_event,
      .event_elapsed = has(methods, "event_elapsed") ? event_elapsed : NULL,
      .pinned_allocate = has(methods, "pinned_allocate") ? pinned_allocate : NULL,
      .pinned_free = has(methods, "pinned_allocate") ? pinned_free : NULL,
      .peer_copy = has(methods, "peer_copy") ? peer_copy : NULL};
  plugin->table.memory = &plugin->memory;
  plugin->table.streams = has(methods, "stream_create") ? &plugin->streams : NULL;
  plugin->table.kernels = plugin->kernels.row_count ? &plugin->kernels : NULL;
}

static PyObject *make_plugin(PyObject *module, PyObject *args) {
  const char *name;
  PyObject *adapter, *array, *methods, *descriptions;
  int reuses_arrays, names_failed_work;
  if (!PyArg_ParseTuple(args, "sOOppO!O!", &name, &adapter, &array, &reuses_arrays,
                        &names_failed_work, &PyDict_Type, &methods, &PyTuple_Type, &descriptions))
    return NULL;
  size_t count = (size_t)PyTuple_Size(descriptions);
  python_plugin *plugin = calloc(1, sizeof *plugin + count * sizeof(graft_kernel));
  if (!plugin) return PyErr_NoMemory();
  graft_kernel *entries = (graft_kernel *)(plugin + 1);
  for (size_t i = 0; i < count; i++) {
    if (python_kernel_init(&entries[i], PyTuple_GetItem(descriptions, (Py_ssize_t)i)) == 0)
      continue;
    while (i--) free(entries[i].user_data);
    free(plugin);
    return NULL;
  }
  Py_INCREF(args); /* For good: a plugin is never unloaded. */
  plugin->adapter = adapter;
  plugin->array = array;
  plugin->reuses_arrays = reuses_arrays;
  plugin->kernels =
      (graft_kernel_ops){sizeof plugin->kernels, entries, count, sizeof *entries, GRAFT_ABI_MINOR};
  plugin->table = (graft_plugin){.struct_size = sizeof plugin->table,
                                 .abi_major = GRAFT_ABI_MAJOR,
                                 .abi_minor = GRAFT_ABI_MINOR,
                                 .name = name,
                                 .context = plugin,
                                 .probe = probe,
                                 .open = open_device,
                                 .close = close_device};
  if (names_failed_work) plugin->table.flags = GRAFT_PLUGIN_NAMES_FAILED_WORK;
  fill_slots(plugin, methods);
  for (int32_t i = 0; i < GRAFT_MAX_DEVICES; i++) plugin->devices[i] = (python_device){plugin, i};
  return PyLong_FromVoidPtr(plugin);
}

static PyObject *enter_plugin(PyObject *module, PyObject *args) {
  python_plugin *plugin;
  const graft_host *host;
  if (!PyArg_ParseTuple(args, "O&O&", take_address, &plugin, take_address, &host)) return NULL;
  if (host->abi_major != GRAFT_ABI_MAJOR) Py_RETURN_NONE;
  plugin->host = host;
  return PyLong_FromVoidPtr(&plugin->table);
}

static PyObject *current_work(PyObject *module, PyObject *args) {
  python_plugin *plugin;
  if (!PyArg_ParseTuple(args, "O&", take_address, &plugin)) return NULL;
  const graft_work_id work = plugin->host->current_work();
  return Py_BuildValue("(KK)", (unsigned long long)work.words[0],
                       (unsigned long long)work.words[1]);
}

static PyObject *fail_work(PyObject *module, PyObject *args) {
  python_plugin *plugin;
  unsigned long long words[2];
  PyObject *error;
  if (!PyArg_ParseTuple(args, "O&(KK)O!", take_address, &plugin, &words[0], &words[1],
                        PyExc_BaseException, &error))
    return NULL;
  PyErr_SetObject((PyObject *)Py_TYPE(error), error);
  plugin->host->fail_work((graft_work_id){{words[0], words[1]}}, python_failure(plugin));
  Py_RETURN_NONE;
}

static PyObject *memory_at(PyObject *module, PyObject *args) {
  enum { WRITABLE = 0x200 }; /* PyBUF_WRITE, which the limited API has only from 3.11 on. */
  char *address;
  Py_ssize_t size_bytes;
  if (!PyArg_ParseTuple(args, "O&n", take_address, &address, &size_bytes)) return NULL;
  return PyMemoryView_FromMemory(address, size_bytes, WRITABLE);
}

int python_add_trampolines(PyObject *module) {
  static PyMethodDef functions[] = {
      {"make_plugin", make_plugin, METH_VARARGS, NULL},
      {"enter_plugin", enter_plugin, METH_VARARGS, NULL},
      {"current_work", current_work, METH_VARARGS, NULL},
      {"fail_work", fail_work, METH_VARARGS, NULL},
      {"memory_at", memory_at, METH_VARARGS, NULL},
      {0},
  };
  return PyModule_AddFunctions(module, functions);
}
