#include "runtime/collectives/transport.h"

#include "runtime/collectives/header.h"
#include "runtime/collectives/mailbox.h"

enum {
  GATHERED_BYTES = 64 << 10, /* The limit on all ranks' inline payloads together. */
  SMALL_MESSAGE_BYTES = 16 << 10,

  /* Graft uses the highest tags itself. A program's tag in that range is lowered by TAG_FOLD. */
  COLLECTIVE_TAG = INT32_MAX,
  PAYLOAD_TAGS = 65535,
  FIRST_PRIVATE_TAG = COLLECTIVE_TAG - PAYLOAD_TAGS,
  TAG_FOLD = 1 << 30,
};

static uint64_t bytes_of(const graft_tensor *tensor) {
  return tensor ? (uint64_t)tensor->element_count * tensor->element_size_bytes : 0;
}

static void copy_bytes(void *dst, const void *src, uint64_t size_bytes) {
  if (size_bytes) memcpy(dst, src, size_bytes);
}

/* ------------------------------------------------------------------------ Collectives */

/* Each rank's header, with its payload behind it. */
typedef struct gathering {
  char *records;         /* This rank's first, and then those of the ranks after it. */
  graft_header *headers; /* These two are by rank. */
  char **payloads;
} gathering;

static uint64_t largest_payload_bytes(const graft_group *group) {
  return GATHERED_BYTES / sizeof(graft_header) / (uint64_t)group->ranks.size * sizeof(graft_header);
}

static char *skip_records(char *record, int32_t count) {
  for (; count; count--) {
    const graft_header *header = (const graft_header *)record;
    record += sizeof *header + graft_round_up(header->payload_bytes, sizeof *header);
  }
  return record;
}

/* Bruck's all-gather: each round doubles the records that a rank has. It leaves room for the
 * largest possible record, so it works even if the other ranks have made different calls. */
static graft_status gather(graft_group *group, graft_request *request, const graft_tensor *payload,
                           gathering *out) {
  const int32_t rank = group->ranks.rank, size = group->ranks.size;
  const uint64_t room_bytes = sizeof(graft_header) + largest_payload_bytes(group);
  out->records = graft_heap_aligned((uint64_t)size * room_bytes);
  out->headers = GRAFT_ARENA_NEW(&request->arena, graft_header, size);
  out->payloads = GRAFT_ARENA_NEW(&request->arena, char *, size);
  if (!out->records || !out->headers || !out->payloads) return graft_status_no_memory();
  graft_header *own = (graft_header *)out->records;
  *own = graft_header_of(group, request);
  own->payload_bytes = bytes_of(payload);
  memset(own + 1, 0, graft_round_up(own->payload_bytes, sizeof *own));
  if (payload) copy_bytes(own + 1, payload->address, own->payload_bytes);

  for (int32_t held = 1; held < size; held *= 2) {
    const int32_t count = held < size - held ? held : size - held;
    const graft_message sent = {
        .bytes = out->records,
        .size_bytes = (uint64_t)(skip_records(out->records, count) - out->records),
        .peer = (rank + size - held) % size,
    };
    graft_message received = {
        .bytes = skip_records(out->records, held),
        .size_bytes = (uint64_t)count * room_bytes,
        .peer = (rank + held) % size,
    };
    GRAFT_TRY(group->transport->exchange(group->context, &sent, &received, COLLECTIVE_TAG,
                                         request->collective.timeout_ms));
  }

  char *record = out->records;
  for (int32_t i = 0; i < size; i++, record = skip_records(record, 1)) {
    out->headers[(rank + i) % size] = *(const graft_header *)record;
    out->payloads[(rank + i) % size] = record + sizeof(graft_header);
  }
  return graft_headers_compare(out->headers, size);
}

static graft_status use_payloads(graft_group *group, graft_pattern pattern,
                                 const graft_collective_call *call, char *const *payloads) {
  const graft_tensor *dst = call->dst;
  if (pattern == GRAFT_ALL_GATHER) {
    const uint64_t part_bytes = bytes_of(call->src);
    for (int32_t rank = 0; part_bytes && rank < group->ranks.size; rank++)
      memcpy((char *)dst->address + (uint64_t)rank * part_bytes, payloads[rank], part_bytes);
    return NULL;
  }
  if (pattern == GRAFT_BROADCAST && call->root == group->ranks.rank) return NULL;
  copy_bytes(dst->address, payloads[pattern == GRAFT_BROADCAST ? call->root : 0], bytes_of(dst));
  for (int32_t rank = 1; pattern == GRAFT_ALL_REDUCE && rank < group->ranks.size; rank++)
    GRAFT_TRY(group->transport->combine(dst, payloads[rank], call->reduction));
  return NULL;
}

static graft_status run_collective(graft_group *group, graft_request *request,
                                   graft_pattern pattern, const graft_collective_call *call) {
  const graft_tensor *data = pattern == GRAFT_ALL_GATHER ? call->src : call->dst;
  const bool is_small =
      pattern != GRAFT_ALL_TO_ALL && bytes_of(data) <= largest_payload_bytes(group);
  const bool has_data = pattern != GRAFT_BROADCAST || call->root == group->ranks.rank;
  gathering all = {0};
  graft_status status = gather(group, request, is_small && has_data ? data : NULL, &all);
  if (!status)
    status = is_small ? use_payloads(group, pattern, call, all.payloads)
                      : group->transport->run(group->context, pattern, call,
                                              request->collective.timeout_ms);
  free(all.records);
  return status;
}

/* With the transport's MIN and MAX of floats, a NaN or the sign of a zero would depend on the order
 * of the ranks. So floats are mapped to integers with the same order, in which -0 is below +0 and
 * NaN always wins. Applying the map again with a `nan_key` of 0 gives the floats back. */
#define DEFINE_REORDER(name, integer, largest, infinity)                       \
  static void name(integer *numbers, int64_t count, integer nan_key) {         \
    for (int64_t i = 0; i < count; i++) {                                      \
      const integer bits = numbers[i];                                         \
      const integer key = bits < 0 ? bits ^ (largest) : bits;                  \
      numbers[i] = nan_key && (bits & (largest)) > (infinity) ? nan_key : key; \
    }                                                                          \
  }
/* NOLINTBEGIN(bugprone-macro-parentheses) */
DEFINE_REORDER(reorder_32, int32_t, INT32_MAX, INT32_C(0x7F800000))
DEFINE_REORDER(reorder_64, int64_t, INT64_MAX, INT64_C(0x7FF0000000000000))
/* NOLINTEND(bugprone-macro-parentheses) */

/* `nan_sign` is that of `nan_key`. */
static void reorder(const graft_tensor *tensor, int nan_sign) {
  if (tensor->element_size_bytes == sizeof(int32_t))
    reorder_32(tensor->address, tensor->element_count, nan_sign * INT32_MAX);
  else
    reorder_64(tensor->address, tensor->element_count, nan_sign * INT64_MAX);
}

static graft_status find_extremes(graft_group *group, graft_request *request,
                                  graft_collective_call call) {
  graft_tensor keys = *call.dst;
  keys.dtype = keys.dtype == GRAFT_DTYPE_FLOAT32 ? GRAFT_DTYPE_INT32 : GRAFT_DTYPE_INT64;
  call.dst = &keys;
  reorder(&keys, call.reduction == GRAFT_REDUCTION_MAX ? 1 : -1);
  graft_status status = run_collective(group, request, GRAFT_ALL_REDUCE, &call);
  reorder(&keys, 0);
  return status;
}

/* ------------------------------------------------------------------------ Messages */

static int32_t public_tag(int32_t tag) { return tag < FIRST_PRIVATE_TAG ? tag : tag - TAG_FOLD; }

static graft_status send_bytes(graft_group *group, const graft_message *message, int32_t tag,
                               int64_t timeout_ms) {
  if (message->peer == group->ranks.rank) return graft_mailbox_put(group, message, tag);
  return group->transport->exchange(group->context, message, NULL, tag, timeout_ms);
}

static graft_status receive_bytes(graft_group *group, graft_message *message, int32_t tag,
                                  int64_t timeout_ms) {
  if (message->peer == group->ranks.rank)
    return graft_mailbox_take(group, message, tag, timeout_ms);
  return group->transport->exchange(group->context, NULL, message, tag, timeout_ms);
}

/* A large payload has a tag of its own, so that another receive cannot take it for a header. */
static graft_status send_message(graft_group *group, const graft_request *request,
                                 const graft_tensor *data, graft_header *header) {
  const graft_collective *c = &request->collective;
  *header = graft_header_of(group, request);
  header->payload_bytes = bytes_of(data);
  graft_message message = {.bytes = header, .size_bytes = sizeof *header, .peer = c->peer};
  if (header->payload_bytes > SMALL_MESSAGE_BYTES) {
    header->payload_tag = FIRST_PRIVATE_TAG + (int32_t)(group->large_messages++ % PAYLOAD_TAGS);
  } else if (data) {
    copy_bytes(header + 1, data->address, header->payload_bytes);
    message.size_bytes += header->payload_bytes;
  }
  GRAFT_TRY(send_bytes(group, &message, public_tag(c->tag), c->timeout_ms));
  if (!data || !header->payload_tag) return NULL;
  message.bytes = data->address;
  message.size_bytes = header->payload_bytes;
  return send_bytes(group, &message, header->payload_tag, c->timeout_ms);
}

static graft_status receive_message(graft_group *group, graft_request *request,
                                    const graft_tensor *data, graft_header *header) {
  const graft_collective *c = &request->collective;
  graft_message message = {
      .bytes = header, .size_bytes = sizeof *header + SMALL_MESSAGE_BYTES, .peer = c->peer};
  GRAFT_TRY(receive_bytes(group, &message, public_tag(c->tag), c->timeout_ms));
  request->sender = message.peer;
  const graft_header expected = graft_header_of(group, request);
  graft_status mismatch = graft_header_match(header, &expected, message.peer);
  if (!mismatch && header->payload_bytes != bytes_of(data))
    mismatch = graft_status_make(GRAFT_CODE_FAILED, "only one end's tensor is on the device");
  if (!header->payload_tag) {
    if (!mismatch && data) copy_bytes(data->address, header + 1, header->payload_bytes);
    return mismatch;
  }

  /* Receive even a mismatched payload, or its sender would block until the timeout. */
  message.size_bytes = header->payload_bytes;
  message.bytes = mismatch || !data ? graft_heap_aligned(message.size_bytes) : data->address;
  if (!message.bytes) return mismatch;
  graft_status status = receive_bytes(group, &message, header->payload_tag, c->timeout_ms);
  if (mismatch || !data) free(message.bytes);
  return graft_status_first(mismatch, status);
}

static graft_status pass_message(graft_group *group, graft_request *request,
                                 const graft_tensor *data) {
  graft_header *header = graft_heap_aligned(sizeof *header + SMALL_MESSAGE_BYTES);
  if (!header) return graft_status_no_memory();
  graft_status status = request->collective.pattern == GRAFT_SEND
                            ? send_message(group, request, data, header)
                            : receive_message(group, request, data, header);
  free(header);
  return status;
}

/* ------------------------------------------------------------------------ Either */

graft_status graft_transport_run(graft_group *group, graft_request *request, graft_pattern pattern,
                                 const graft_collective_call *call) {
  if (graft_pattern_is_message(pattern)) return pass_message(group, request, call->dst);
  const bool is_float =
      call->dst->dtype == GRAFT_DTYPE_FLOAT32 || call->dst->dtype == GRAFT_DTYPE_FLOAT64;
  if (pattern == GRAFT_ALL_REDUCE && is_float && graft_reduction_compares(call->reduction))
    return find_extremes(group, request, *call);
  return run_collective(group, request, pattern, call);
}

graft_status graft_transport_compare(graft_group *group, graft_request *request) {
  if (graft_pattern_is_message(request->collective.pattern))
    return pass_message(group, request, NULL);
  gathering all = {0};
  graft_status status = gather(group, request, NULL, &all);
  free(all.records);
  return status;
}
