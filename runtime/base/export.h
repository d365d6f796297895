/* GRAFT_API marks what libgraft exports, for runtime/api.h. Its other symbols are hidden. */
#ifndef GRAFT_EXPORT_H
#define GRAFT_EXPORT_H

#ifdef GRAFT_EXPORTS
#define GRAFT_API __attribute__((visibility("default")))
#else
#define GRAFT_API
#endif

#endif
