/* An extension module that registers a kernel for NAMESPACE::late as it is loaded, as one in C++
 * does. The kernel returns its argument. PyTorch's C interface saves compiling its headers. */
#include <Python.h>

int32_t aoti_torch_library_init_impl(const char *space, const char *key, const char *file,
                                     uint32_t line, void **out_library);
int32_t aoti_torch_library_impl(void *library, const char *name,
                                void (*kernel)(uint64_t *stack, uint64_t args, uint64_t results));

static void leave_argument(uint64_t *stack, uint64_t args, uint64_t results) {}

__attribute__((constructor)) static void register_kernel(void) {
  void *library;
  if (aoti_torch_library_init_impl(NAMESPACE, "PrivateUse1", __FILE__, __LINE__, &library) ||
      aoti_torch_library_impl(library, "late", leave_argument))
    abort();
}

PyMODINIT_FUNC PyInit_late_extension(void) {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "late_extension"};
  return PyModuleDef_Init(&definition);
}
