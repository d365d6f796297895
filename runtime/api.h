/* All that the bridge and the Python extension may include of libgraft. They can call only what is
 * marked GRAFT_API. It is no ABI: both come from the same release as the library. */
#ifndef GRAFT_API_H
#define GRAFT_API_H

#ifdef __cplusplus
extern "C" {
#endif

#include "compiler/graph.h"
#include "compiler/programs.h"
#include "compiler/tuning.h"
#include "runtime/backend/addon.h"
#include "runtime/backend/backend.h"
#include "runtime/backend/host.h"
#include "runtime/base/fault.h"
#include "runtime/base/settings.h"
#include "runtime/collectives/batch.h"
#include "runtime/collectives/collectives.h"
#include "runtime/copy/copy.h"
#include "runtime/copy/pointers.h"
#include "runtime/copy/shared_uses.h"
#include "runtime/copy/staging.h"
#include "runtime/device/capture.h"
#include "runtime/device/device.h"
#include "runtime/device/event.h"
#include "runtime/device/meter.h"
#include "runtime/device/races.h"
#include "runtime/device/random.h"
#include "runtime/device/stream.h"
#include "runtime/device/timeline.h"
#include "runtime/dispatch/kernel.h"
#include "runtime/dispatch/kernel_table.h"
#include "runtime/dispatch/layout.h"
#include "runtime/dispatch/op_facts.h"
#include "runtime/memory/allocator.h"
#include "runtime/memory/interop.h"
#include "runtime/memory/pinned.h"
#include "runtime/memory/uses.h"
#include "runtime/router/router.h"
#include "runtime/router/sparse_ops.h"
#include "runtime/router/widening.h"

#ifdef __cplusplus
}
#endif

#endif
