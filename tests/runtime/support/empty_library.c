/* A shared library that is not a plugin. */
void empty_library_function(void) {}
