/* torch_graft.Operand, and the arrays that a device makes from it. An operand owns copies of all
 * its fields, so it may be kept after the call. */
#include "python/csrc/extension.h"

typedef struct operand {
  PyVarObject ob_base; /* Its size counts `dimensions`. */
  PyObject *storage, *stream, *dtype;
  unsigned long long offset_bytes;
  int64_t element_count;
  uint32_t element_size_bytes;
  graft_dtype dtype_number;
  graft_access access;
  int64_t dimensions[]; /* The sizes, then the strides. */
} operand;

/* By graft_dtype, with PyTorch's names. */
static const struct {
  const char *name;
  uint32_t size_bytes;
} dtypes[] = {
    {"unknown", 1},
    {"bool", 1},
    {"uint8", 1},
    {"uint16", 2},
    {"uint32", 4},
    {"uint64", 8},
    {"int8", 1},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"float16", 2},
    {"bfloat16", 2},
    {"float32", 4},
    {"float64", 8},
    {"complex32", 4},
    {"complex64", 8},
    {"complex128", 16},
    {"float8_e4m3fn", 1},
    {"float8_e4m3fnuz", 1},
    {"float8_e5m2", 1},
    {"float8_e5m2fnuz", 1},
    {"float8_e8m0fnu", 1},
};
enum { DTYPE_COUNT = sizeof dtypes / sizeof *dtypes };
_Static_assert(DTYPE_COUNT == GRAFT_DTYPE_FLOAT8_E8M0FNU + 1, "one for each dtype");

static PyObject *dtype_names;
static PyTypeObject *operand_type;

static bool is_known(int64_t dtype) { return dtype > GRAFT_DTYPE_UNKNOWN && dtype < DTYPE_COUNT; }

PyObject *python_dtype_name(int64_t dtype) {
  return Py_NewRef(PyTuple_GetItem(dtype_names, is_known(dtype) ? dtype : GRAFT_DTYPE_UNKNOWN));
}

static PyObject *new_operand(const graft_tensor *tensor, const void *stream) {
  operand *self = (operand *)PyType_GenericAlloc(operand_type, 2 * (Py_ssize_t)tensor->rank);
  if (!self) return NULL;
  self->storage = Py_NewRef(python_object_of(tensor->element_count ? tensor->handle : NULL));
  self->stream = Py_NewRef(python_object_of(stream));
  self->dtype = python_dtype_name(tensor->dtype);
  self->offset_bytes = tensor->element_count ? tensor->offset_bytes : 0;
  self->element_count = tensor->element_count;
  self->element_size_bytes = tensor->element_size_bytes;
  self->dtype_number = tensor->dtype;
  self->access = tensor->access;
  for (int32_t d = 0; d < tensor->rank; d++) {
    self->dimensions[d] = tensor->sizes[d];
    self->dimensions[tensor->rank + d] = tensor->strides[d];
  }
  return (PyObject *)self;
}

PyObject *python_operand_of_span(const graft_span *span, const void *stream) {
  graft_dtype dtype = is_known(span->dtype) ? span->dtype : GRAFT_DTYPE_UINT8;
  int64_t count = (int64_t)(span->size_bytes / dtypes[dtype].size_bytes), stride = 1;
  graft_tensor tensor = {.handle = span->handle,
                         .offset_bytes = span->offset_bytes,
                         .element_count = count,
                         .sizes = &count,
                         .strides = &stride,
                         .rank = 1,
                         .element_size_bytes = dtypes[dtype].size_bytes,
                         .dtype = dtype,
                         .access = span->access};
  return new_operand(&tensor, stream);
}

static Py_ssize_t rank_of(const operand *self) { return self->ob_base.ob_size / 2; }

static bool describes(const operand *self, const graft_tensor *tensor, const void *stream) {
  bool is_same = self->offset_bytes == tensor->offset_bytes &&
                 self->dtype_number == tensor->dtype && self->access == tensor->access &&
                 self->stream == python_object_of(stream) && rank_of(self) == tensor->rank;
  for (int32_t d = 0; is_same && d < tensor->rank; d++)
    is_same = self->dimensions[d] == tensor->sizes[d] &&
              self->dimensions[tensor->rank + d] == tensor->strides[d];
  return is_same;
}

/* Each storage caches its arrays in a small hash table. A slot is empty, or has an operand and its
 * array. */
enum { SLOT_BITS = 6 };

static Py_ssize_t slot_for(const graft_tensor *tensor) {
  const uint64_t golden_ratio = UINT64_C(0x9E3779B97F4A7C15);
  uint64_t key = tensor->offset_bytes + tensor->access;
  for (int32_t d = 0; d < tensor->rank; d++)
    key = key * 31 + (uint64_t)tensor->sizes[d] * 7 + (uint64_t)tensor->strides[d];
  return (Py_ssize_t)(key * golden_ratio >> (64 - SLOT_BITS));
}

static int keep_array(python_handle *storage, Py_ssize_t slot, PyObject *made, PyObject *array) {
  if (!storage->arrays) {
    PyObject *one = Py_BuildValue("[O]", Py_None);
    PyObject *slots = one ? PySequence_Repeat(one, 1 << SLOT_BITS) : NULL;
    Py_XDECREF(one);
    if (!slots) return -1;
    PyObject *rival = storage->arrays; /* Allocating may have let another thread in. */
    storage->arrays = slots;
    Py_XDECREF(rival);
  }
  PyObject *pair = PyTuple_Pack(2, made, array);
  return pair ? PyList_SetItem(storage->arrays, slot, pair) : -1;
}

PyObject *python_array_of(const python_plugin *plugin, const graft_tensor *tensor,
                          const void *stream) {
  python_handle *storage = plugin->reuses_arrays && tensor->element_count ? tensor->handle : NULL;
  Py_ssize_t slot = storage ? slot_for(tensor) : 0;
  PyObject *pair = storage && storage->arrays ? PyList_GetItem(storage->arrays, slot) : Py_None;
  if (pair != Py_None && describes((operand *)PyTuple_GetItem(pair, 0), tensor, stream))
    return Py_NewRef(PyTuple_GetItem(pair, 1));

  PyObject *made = new_operand(tensor, stream);
  PyObject *array = made ? PyObject_CallFunctionObjArgs(plugin->array, made, NULL) : NULL;
  if (array && storage && keep_array(storage, slot, made, array)) Py_CLEAR(array);
  Py_XDECREF(made);
  return array;
}

static PyObject *tuple_of(const int64_t *numbers, Py_ssize_t count, int64_t factor) {
  PyObject *tuple = PyTuple_New(count);
  for (Py_ssize_t i = 0; tuple && i < count; i++) {
    /* The stride of a dimension of one element may be anything. */
    int64_t product;
    if (__builtin_mul_overflow(numbers[i], factor, &product)) product = 0;
    PyObject *item = PyLong_FromLongLong(product);
    if (!item || PyTuple_SetItem(tuple, i, item)) Py_CLEAR(tuple);
  }
  return tuple;
}

static PyObject *shape(operand *self, void *unused) {
  return tuple_of(self->dimensions, rank_of(self), 1);
}

static PyObject *strides(operand *self, void *unused) {
  return tuple_of(self->dimensions + rank_of(self), rank_of(self), 1);
}

static PyObject *strides_bytes(operand *self, void *unused) {
  return tuple_of(self->dimensions + rank_of(self), rank_of(self), self->element_size_bytes);
}

static int64_t span_bytes(const operand *self) {
  int64_t last = 0;
  for (Py_ssize_t d = 0, rank = rank_of(self); self->element_count && d < rank; d++)
    last += (self->dimensions[d] - 1) * self->dimensions[rank + d];
  return self->element_count ? (last + 1) * self->element_size_bytes : 0;
}

static PyObject *size_bytes(operand *self, void *unused) {
  return PyLong_FromLongLong(span_bytes(self));
}

static PyObject *byte_range(operand *self, void *unused) {
  return PyObject_CallFunction((PyObject *)&PySlice_Type, "KK", self->offset_bytes,
                               self->offset_bytes + (uint64_t)span_bytes(self));
}

static PyObject *has_access(operand *self, void *bit) {
  return PyBool_FromLong((self->access & (uintptr_t)bit) != 0);
}

static PyObject *represent(operand *self) {
  PyObject *sizes = shape(self, NULL);
  PyObject *text = sizes ? PyUnicode_FromFormat("<Operand %U %R at byte %llu>", self->dtype, sizes,
                                                self->offset_bytes)
                         : NULL;
  Py_XDECREF(sizes);
  return text;
}

static int traverse(operand *self, visitproc visit, void *arg) {
  Py_VISIT(operand_type);
  Py_VISIT(self->storage);
  Py_VISIT(self->stream);
  return 0;
}

static void destroy(operand *self) {
  PyObject_GC_UnTrack(self);
  Py_DECREF(self->storage);
  Py_DECREF(self->stream);
  Py_DECREF(self->dtype);
  PyObject_GC_Del(self);
  Py_DECREF(operand_type);
}

/* _runtime.pyi documents these. */
static PyMemberDef members[] = {
    {"storage", T_OBJECT_EX, offsetof(operand, storage), READONLY, NULL},
    {"stream", T_OBJECT_EX, offsetof(operand, stream), READONLY, NULL},
    {"dtype", T_OBJECT_EX, offsetof(operand, dtype), READONLY, NULL},
    {"offset_bytes", T_ULONGLONG, offsetof(operand, offset_bytes), READONLY, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {"shape", (getter)shape, NULL, NULL, NULL},
    {"strides", (getter)strides, NULL, NULL, NULL},
    {"strides_bytes", (getter)strides_bytes, NULL, NULL, NULL},
    {"size_bytes", (getter)size_bytes, NULL, NULL, NULL},
    {"byte_range", (getter)byte_range, NULL, NULL, NULL},
    {"is_read", (getter)has_access, NULL, NULL, (void *)GRAFT_ACCESS_READ},
    {"is_written", (getter)has_access, NULL, NULL, (void *)GRAFT_ACCESS_WRITE},
    {"replaces_storage", (getter)has_access, NULL, NULL, (void *)GRAFT_ACCESS_REPLACE},
    {0},
};

static PyObject *name_dtypes(void) {
  PyObject *names = PyTuple_New(DTYPE_COUNT);
  for (Py_ssize_t i = 0; names && i < DTYPE_COUNT; i++) {
    PyObject *name = PyUnicode_InternFromString(dtypes[i].name);
    if (!name || PyTuple_SetItem(names, i, name)) Py_CLEAR(names);
  }
  return names;
}

int python_add_operand(PyObject *module) {
  static PyType_Slot slots[] = {
      {Py_tp_members, members},   {Py_tp_getset, properties}, {Py_tp_repr, represent},
      {Py_tp_traverse, traverse}, {Py_tp_dealloc, destroy},   {0},
  };
  static PyType_Spec spec = {
      "torch_graft.Operand", sizeof(operand), sizeof(int64_t),
      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  if (!operand_type) operand_type = (PyTypeObject *)PyType_FromSpec(&spec);
  if (PyModule_AddObjectRef(module, "Operand", (PyObject *)operand_type)) return -1;
  if (!dtype_names) dtype_names = name_dtypes();
  return PyModule_AddObjectRef(module, "DTYPE_NAMES", dtype_names);
}
