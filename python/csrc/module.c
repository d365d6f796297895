/* The parts of the runtime that Python needs, on the limited API where the interpreter has one. */
#include "python/csrc/extension.h"

/* A backend is never released: its plugin stays loaded, and tensors may outlive Python. */
typedef struct backend_object {
  PyObject ob_base;
  graft_backend *backend;
} backend_object;

static graft_backend *backend_of(PyObject *self) { return ((backend_object *)self)->backend; }

/* A plugin's text may be in any encoding. */
static PyObject *text(const char *bytes) {
  return PyUnicode_DecodeUTF8(bytes, (Py_ssize_t)strlen(bytes), "backslashreplace");
}

static PyObject *raise_status(graft_status status) {
  PyObject *message = text(graft_status_message(status));
  graft_status_free(status);
  if (message) PyErr_SetObject(PyExc_RuntimeError, message);
  Py_XDECREF(message);
  return NULL;
}

/* For calls that reach the plugin, whose status may stand for a Python device's exception. */
static PyObject *raise_plugins_status(graft_status status) {
  if (!strstr(graft_status_message(status), "[Python exception ") ||
      python_reraise(graft_status_message(status)) == 0)
    return raise_status(status);
  graft_status_free(status);
  return NULL;
}

static PyObject *none_or_raise(graft_status status) {
  return status ? raise_plugins_status(status) : Py_NewRef(Py_None);
}

static PyObject *backend_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
  const char *path, *options;
  unsigned long long python_entry = 0;
  if (!PyArg_ParseTuple(args, "yy|K", &path, &options, &python_entry)) return NULL;
  void (*entry)(void) = (void (*)(void))(uintptr_t)python_entry;
  graft_backend *backend = NULL;
  graft_status status = entry ? NULL : graft_loader_open(path, "graft_plugin_entry", &entry);
  if (!status)
    status = graft_status_note(graft_backend_create((graft_plugin_entry_function)entry, options,
                                                    graft_programs_hooks(), &backend),
                               "cannot use %s", path);
  if (status) return raise_status(status);
  graft_backend_set_blocker(backend, python_block);
  if (python_entry) graft_backend_set_interpreter(backend, &python_interpreter);
  PyObject *self = PyType_GenericAlloc(type, 0);
  if (self) ((backend_object *)self)->backend = backend;
  return self;
}

static PyObject *name(PyObject *self, PyObject *unused) {
  return text(graft_backend_name(backend_of(self)));
}

static PyObject *defer(PyObject *self, PyObject *args) {
  const char *given;
  PyObject *starter;
  if (!PyArg_ParseTuple(args, "sO", &given, &starter)) return NULL;
  return none_or_raise(
      graft_backend_defer(backend_of(self), given, python_start, Py_NewRef(starter)));
}

static PyObject *probe(PyObject *self, PyObject *args) {
  const char *options;
  if (!PyArg_ParseTuple(args, "y", &options)) return NULL;
  PyThreadState *thread = PyEval_SaveThread(); /* The plugin's threads may use the store. */
  graft_status status = graft_backend_probe(backend_of(self), options);
  PyEval_RestoreThread(thread);
  return none_or_raise(status);
}

static PyObject *count_in_child(PyObject *self, PyObject *args) {
  const char *options;
  if (!PyArg_ParseTuple(args, "y", &options)) return NULL;
  PyThreadState *thread = PyEval_SaveThread();
  const int32_t count = graft_backend_count_in_child(backend_of(self), options);
  PyEval_RestoreThread(thread);
  return PyLong_FromLong(count);
}

static PyObject *is_probed(PyObject *self, PyObject *unused) {
  return PyBool_FromLong(graft_backend_is_probed(backend_of(self)));
}

static PyObject *start(PyObject *self, PyObject *unused) {
  return none_or_raise(graft_backend_start(backend_of(self)));
}

static PyObject *device_count(PyObject *self, PyObject *unused) {
  return PyLong_FromLong(graft_backend_device_count(backend_of(self)));
}

static PyObject *has_streams(PyObject *self, PyObject *unused) {
  return PyBool_FromLong(graft_backend_tables(backend_of(self))->plugin.streams != NULL);
}

static PyObject *has_collectives(PyObject *self, PyObject *unused) {
  return PyBool_FromLong(graft_backend_tables(backend_of(self))->plugin.collectives != NULL);
}

static PyObject *has_peer_copy(PyObject *self, PyObject *unused) {
  return PyBool_FromLong(graft_backend_tables(backend_of(self))->streams.peer_copy != NULL);
}

static PyObject *is_forked(PyObject *self, PyObject *unused) {
  return PyBool_FromLong(graft_backend_is_forked(backend_of(self)));
}

static PyObject *is_open(PyObject *self, PyObject *args) {
  long long index;
  if (!PyArg_ParseTuple(args, "L", &index)) return NULL;
  return PyBool_FromLong(graft_device_is_open(backend_of(self), index));
}

/* A list of what `describe` returns for each kernel entry, leaving out None. */
static PyObject *list_entries(PyObject *self,
                              PyObject *(*describe)(const graft_kernel_entry *entry)) {
  size_t count = graft_kernel_table_size(backend_of(self));
  PyObject *entries = PyList_New(0);
  for (size_t i = 0; entries && i < count; i++) {
    PyObject *item = describe(graft_kernel_table_entry(backend_of(self), i));
    if (!item || (item != Py_None && PyList_Append(entries, item))) Py_CLEAR(entries);
    Py_XDECREF(item);
  }
  return entries;
}

static PyObject *name_if_present(const graft_kernel_entry *entry) {
  /* A formula that is refused is for a later PyTorch, and no fault of the plugin's. */
  const bool is_premature = entry->refusal && entry->source.route == GRAFT_ROUTE_PROGRAM;
  if (graft_entry_is_removed(entry) || is_premature) Py_RETURN_NONE;
  return Py_BuildValue("sz", entry->schema.full_name, entry->refusal);
}

static PyObject *describe_entry(const graft_kernel_entry *entry) {
  const graft_entry_source *source = &entry->source;
  return Py_BuildValue("NNsNKz", text(entry->kernel.schema),
                       text(source->origin ? source->origin : ""), graft_route_name(source->route),
                       PyBool_FromLong(source->precedence == GRAFT_PRECEDENCE_RULE),
                       (unsigned long long)source->owner, entry->refusal);
}

static PyObject *kernel_entries(PyObject *self, PyObject *unused) {
  return list_entries(self, name_if_present);
}

static PyObject *describe_entries(PyObject *self, PyObject *unused) {
  return list_entries(self, describe_entry);
}

static PyObject *load_addon(PyObject *self, PyObject *args) {
  const char *path;
  unsigned long long owner;
  if (!PyArg_ParseTuple(args, "yK", &path, &owner)) return NULL;
  PyThreadState *thread = PyEval_SaveThread(); /* PyTorch's dispatcher may wait for the GIL. */
  void (*entry)(void);
  graft_status status = graft_loader_open(path, "graft_addon_entry", &entry);
  if (!status)
    status = graft_status_note(
        graft_addon_start(backend_of(self), (graft_addon_entry_function)entry, path, owner),
        "cannot use %s", path);
  graft_collective_ops collectives;
  const bool has_collectives = graft_collectives_current(backend_of(self), &collectives) == owner;
  PyEval_RestoreThread(thread);
  return status ? none_or_raise(status) : PyBool_FromLong(has_collectives);
}

static PyObject *remove_addon(PyObject *self, PyObject *args) {
  unsigned long long owner;
  if (!PyArg_ParseTuple(args, "K", &owner)) return NULL;
  return none_or_raise(graft_addon_remove(backend_of(self), owner));
}

static graft_status open_device(PyObject *self, long long index, graft_device **out_device) {
  PyThreadState *thread = PyEval_SaveThread();
  graft_status status = graft_device_get(backend_of(self), index, out_device);
  PyEval_RestoreThread(thread);
  return status;
}

static PyObject *describe_device(PyObject *self, PyObject *args) {
  long long index;
  if (!PyArg_ParseTuple(args, "L", &index)) return NULL;
  graft_device *device;
  graft_status status = open_device(self, index, &device);
  if (status) return raise_plugins_status(status);
  const graft_device_info *info = graft_device_get_info(device);
  return Py_BuildValue("NN", text(info->description),
                       PyBool_FromLong(info->flags & GRAFT_DEVICE_HOST_VISIBLE));
}

static PyObject *dlpack_device(PyObject *self, PyObject *args) {
  long long index;
  if (!PyArg_ParseTuple(args, "L", &index)) return NULL;
  graft_device *device;
  graft_status status = open_device(self, index, &device);
  if (status) return raise_plugins_status(status);
  const graft_device_info *info = graft_device_get_info(device);
  return Py_BuildValue("ii", info->dlpack_device_type, info->dlpack_device_id);
}

static PyObject *set_memory_limit(PyObject *self, PyObject *args) {
  long long index;
  unsigned long long limit_bytes;
  if (!PyArg_ParseTuple(args, "LK", &index, &limit_bytes)) return NULL;
  graft_device *device;
  graft_status status = open_device(self, index, &device);
  if (!status) graft_allocator_set_limit(device, limit_bytes);
  return none_or_raise(status);
}

static void append_route(void *context, const char *op, graft_route route, uint64_t count) {
  if (PyErr_Occurred()) return;
  PyObject *item = Py_BuildValue("ssK", op, graft_route_name(route), (unsigned long long)count);
  if (item) PyList_Append(context, item);
  Py_XDECREF(item);
}

static PyObject *routes(PyObject *self, PyObject *unused) {
  PyObject *list = PyList_New(0);
  if (list) graft_routes_visit(backend_of(self), append_route, list);
  if (PyErr_Occurred()) Py_CLEAR(list);
  return list;
}

static void append_cost(void *context, const char *op, graft_route route, const graft_cost *cost) {
  if (PyErr_Occurred()) return;
  PyObject *item =
      Py_BuildValue("ssKKK", op, graft_route_name(route), (unsigned long long)cost->count,
                    (unsigned long long)cost->nanoseconds, (unsigned long long)cost->moved_bytes);
  if (item) PyList_Append(context, item);
  Py_XDECREF(item);
}

static PyObject *costs(PyObject *self, PyObject *unused) {
  PyObject *list = PyList_New(0);
  if (list) graft_routes_visit_costs(backend_of(self), append_cost, list);
  if (PyErr_Occurred()) Py_CLEAR(list);
  return list;
}

static PyObject *enable_meter(PyObject *module, PyObject *enable) {
  return PyBool_FromLong(graft_meter_enable(enable == Py_True));
}

static PyObject *pause_stream_check(PyObject *module, PyObject *pause) {
  return PyBool_FromLong(graft_races_pause(pause == Py_True));
}

static PyObject *pause_meter(PyObject *module, PyObject *pause) {
  return PyBool_FromLong(graft_meter_pause(pause == Py_True));
}

static PyObject *reset_routes(PyObject *self, PyObject *unused) {
  graft_routes_reset(backend_of(self));
  Py_RETURN_NONE;
}

static PyObject *fallback_policy(PyObject *self, PyObject *unused) {
  return text(graft_routes_policy(backend_of(self)));
}

static PyObject *set_fallback_policy(PyObject *self, PyObject *args) {
  const char *policy, *previous = NULL;
  if (!PyArg_ParseTuple(args, "s", &policy)) return NULL;
  graft_status status = graft_routes_set_policy(backend_of(self), policy, &previous);
  return status ? raise_status(status) : text(previous);
}

static PyObject *note_sparse_fallback(PyObject *self, PyObject *args) {
  const char *name;
  if (!PyArg_ParseTuple(args, "s", &name)) return NULL;
  graft_status status = graft_sparse_note_fallback(backend_of(self), name);
  return status ? raise_status(status) : Py_NewRef(Py_None);
}

static PyObject *check_streams(PyObject *self, PyObject *args) {
  int enable;
  if (!PyArg_ParseTuple(args, "p", &enable)) return NULL;
  bool was_enabled;
  graft_status status = graft_races_enable(backend_of(self), enable, &was_enabled);
  return status ? raise_status(status) : PyBool_FromLong(was_enabled);
}

static PyObject *add_programs(PyObject *self, PyObject *unused) {
  return none_or_raise(graft_programs_add_entries(backend_of(self)));
}

static PyObject *has_programs(PyObject *self, PyObject *unused) {
  return PyBool_FromLong(graft_backend_tables(backend_of(self))->programs.version);
}

static PyObject *configure_programs(PyObject *self, PyObject *args) {
  const char *cache_folder;
  unsigned long long cache_bytes;
  int prints, solve_saves_transpose;
  if (!PyArg_ParseTuple(args, "yKpp", &cache_folder, &cache_bytes, &prints, &solve_saves_transpose))
    return NULL;
  return none_or_raise(graft_programs_configure(backend_of(self), cache_folder, cache_bytes, prints,
                                                solve_saves_transpose));
}

static PyObject *program_stats(PyObject *self, PyObject *unused) {
  graft_program_stats stats = graft_programs_get_stats(backend_of(self));
  return Py_BuildValue("KKK", (unsigned long long)stats.compiled, (unsigned long long)stats.loaded,
                       (unsigned long long)stats.launched);
}

#define TILING_FIELDS(tiling) \
  &(tiling).vector_factor, &(tiling).rows, &(tiling).columns, &(tiling).depth

static PyObject *set_tiling(PyObject *self, PyObject *args) {
  const char *device, *key;
  graft_tiling tiling;
  if (!PyArg_ParseTuple(args, "ss(iiii)", &device, &key, TILING_FIELDS(tiling))) return NULL;
  return none_or_raise(graft_tuning_set(device, key, tiling));
}

static PyObject *record_tunables(PyObject *self, PyObject *unused) {
  graft_tuning_record();
  Py_RETURN_NONE;
}

/* Each is its device's description, its key and its number of launches. */
static PyObject *tunables(PyObject *self, PyObject *unused) {
  PyObject *list = PyList_New(0);
  for (graft_tuning_entry entry = {0}; list && graft_tuning_next(&entry);) {
    PyObject *item =
        Py_BuildValue("NsK", text(entry.device), entry.key, (unsigned long long)entry.launch_count);
    if (!item || PyList_Append(list, item)) Py_CLEAR(list);
    Py_XDECREF(item);
  }
  return list;
}

static PyObject *time_tiling(PyObject *self, PyObject *args) {
  const char *device, *key;
  graft_tiling tiling;
  double budget_seconds, seconds = 0;
  if (!PyArg_ParseTuple(args, "ss(iiii)d", &device, &key, TILING_FIELDS(tiling), &budget_seconds))
    return NULL;
  PyThreadState *thread = PyEval_SaveThread();
  graft_status status =
      graft_tuning_time(backend_of(self), device, key, tiling, budget_seconds, &seconds);
  PyEval_RestoreThread(thread);
  return status ? raise_plugins_status(status) : PyFloat_FromDouble(seconds);
}

static PyObject *stat_tuple(graft_stat stat) {
  return Py_BuildValue("LLLL", (long long)stat.current, (long long)stat.peak,
                       (long long)stat.allocated, (long long)stat.freed);
}

static PyObject *pinned_stats(PyObject *self, PyObject *unused) {
  graft_pinned_stats stats;
  graft_pinned_get_stats(backend_of(self), &stats);
  return Py_BuildValue("NNNN", stat_tuple(stats.active), stat_tuple(stats.active_bytes),
                       stat_tuple(stats.blocks), stat_tuple(stats.reserved_bytes));
}

static PyObject *empty_pinned_cache(PyObject *self, PyObject *unused) {
  PyThreadState *thread = PyEval_SaveThread();
  graft_pinned_empty_cache(backend_of(self));
  PyEval_RestoreThread(thread);
  Py_RETURN_NONE;
}

static graft_status find_installer(const char *path, void (**out_install)(void)) {
  return graft_loader_open(path, "graft_bridge_install", out_install);
}

static PyObject *install(PyObject *self, PyObject *args) {
  const char *path;
  if (!PyArg_ParseTuple(args, "y", &path)) return NULL;
  void (*installer)(void);
  graft_status status = find_installer(path, &installer);
  if (!status) status = ((graft_status(*)(graft_backend *))installer)(backend_of(self));
  return none_or_raise(status);
}

static PyObject *load_bridge(PyObject *module, PyObject *args) {
  const char *path;
  if (!PyArg_ParseTuple(args, "y", &path)) return NULL;
  void (*installer)(void);
  return none_or_raise(find_installer(path, &installer));
}

static PyObject *arm_fault(PyObject *module, PyObject *args) {
  unsigned long long nth;
  int persistent;
  if (!PyArg_ParseTuple(args, "Kp", &nth, &persistent)) return NULL;
  graft_fault_arm(nth, persistent);
  Py_RETURN_NONE;
}

static PyObject *disarm_fault(PyObject *module, PyObject *unused) {
  return PyBool_FromLong(graft_fault_disarm());
}

/* _runtime.pyi documents these. */
#define METHOD(function, convention) \
  { #function, function, convention, NULL }

static PyMethodDef backend_methods[] = {
    METHOD(name, METH_NOARGS),
    METHOD(defer, METH_VARARGS),
    METHOD(probe, METH_VARARGS),
    METHOD(count_in_child, METH_VARARGS),
    METHOD(is_probed, METH_NOARGS),
    METHOD(start, METH_NOARGS),
    METHOD(device_count, METH_NOARGS),
    METHOD(has_streams, METH_NOARGS),
    METHOD(is_forked, METH_NOARGS),
    METHOD(is_open, METH_VARARGS),
    METHOD(kernel_entries, METH_NOARGS),
    METHOD(describe_entries, METH_NOARGS),
    METHOD(load_addon, METH_VARARGS),
    METHOD(remove_addon, METH_VARARGS),
    METHOD(fallback_policy, METH_NOARGS),
    METHOD(describe_device, METH_VARARGS),
    METHOD(dlpack_device, METH_VARARGS),
    METHOD(set_memory_limit, METH_VARARGS),
    METHOD(routes, METH_NOARGS),
    METHOD(costs, METH_NOARGS),
    METHOD(reset_routes, METH_NOARGS),
    METHOD(set_fallback_policy, METH_VARARGS),
    METHOD(note_sparse_fallback, METH_VARARGS),
    METHOD(has_peer_copy, METH_NOARGS),
    METHOD(has_collectives, METH_NOARGS),
    METHOD(check_streams, METH_VARARGS),
    METHOD(has_programs, METH_NOARGS),
    METHOD(add_programs, METH_NOARGS),
    METHOD(configure_programs, METH_VARARGS),
    METHOD(program_stats, METH_NOARGS),
    METHOD(time_tiling, METH_VARARGS),
    METHOD(pinned_stats, METH_NOARGS),
    METHOD(empty_pinned_cache, METH_NOARGS),
    METHOD(install, METH_VARARGS),
    {0},
};

static PyMethodDef functions[] = {
    METHOD(load_bridge, METH_VARARGS),
    {"lend_store", python_lend_store, METH_O, NULL},
    METHOD(enable_meter, METH_O),
    METHOD(pause_meter, METH_O),
    METHOD(pause_stream_check, METH_O),
    METHOD(arm_fault, METH_VARARGS),
    METHOD(disarm_fault, METH_NOARGS),
    METHOD(set_tiling, METH_VARARGS),
    METHOD(record_tunables, METH_NOARGS),
    METHOD(tunables, METH_NOARGS),
    {0},
};

static int add_backend_type(PyObject *module) {
  static PyType_Slot slots[] = {{Py_tp_new, backend_new}, {Py_tp_methods, backend_methods}, {0}};
  static PyType_Spec spec = {"torch_graft._runtime.Backend", sizeof(backend_object), 0,
                             Py_TPFLAGS_DEFAULT, slots};
  PyObject *type = PyType_FromSpec(&spec);
  int result = PyModule_AddObjectRef(module, "Backend", type);
  Py_XDECREF(type);
  return result;
}

/* There is no Py_mod_gil slot, so a free-threaded Python turns the GIL on. It guards the queue of
 * releases, each storage's arrays, and settings such as graft_races_enable. */
PyMODINIT_FUNC PyInit__runtime(void) {
  static PyModuleDef_Slot slots[] = {
      {Py_mod_exec, add_backend_type},
      {Py_mod_exec, python_add_interpreter},
      {Py_mod_exec, python_add_operand},
      {Py_mod_exec, python_add_kernel_calls},
      {Py_mod_exec, python_add_trampolines},
      {Py_mod_exec, python_add_untraced},
      {Py_mod_exec, python_add_futures},
      {Py_mod_exec, python_add_exit},
      {0},
  };
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "torch_graft._runtime",
                                   .m_methods = functions, .m_slots = slots};
  return PyModuleDef_Init(&definition);
}
