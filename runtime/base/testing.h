/* Assertions for the C tests. CTest runs each test program; a failed expectation aborts it. */
#ifndef GRAFT_TESTING_H
#define GRAFT_TESTING_H

#include <stdio.h>
#include <stdlib.h>

#define GRAFT_EXPECT(condition) \
  ((condition)                  \
       ? (void)0                \
       : (fprintf(stderr, "%s:%d: expected %s\n", __FILE__, __LINE__, #condition), abort()))

#define GRAFT_RUN(test) (puts(#test), fflush(stdout), test())

#endif
