// Gloo, for the collectives that the plugin declines.
#include <c10/core/StreamGuard.h>
#include <c10/util/ScopeExit.h>

#include "bridge/distributed/group.h"
#include "bridge/tensors.h"

namespace graft {
namespace {

using std::chrono::milliseconds;

// Gloo's exceptions are not PyTorch's, and are raised on another thread than they are caught on.
template <typename Body>
graft_status in_words(const Body &body) noexcept {
  const PlainOps plain(c10::python_ks);
  try {
    return body();
  } catch (const c10::Error &error) {
    return graft_status_make(GRAFT_CODE_FAILED, "%s", error.what_without_backtrace());
  } catch (const std::exception &error) {
    return graft_status_make(GRAFT_CODE_FAILED, "%s", error.what());
  }
}

// Gloo knows few dtypes, so data that is only moved is passed as bytes.
at::Tensor borrow(const graft_tensor *tensor, bool as_bytes) {
  static int64_t nowhere;  // Gloo refuses a null pointer.
  int64_t size = 0;
  graft_view view = graft_view_flat(tensor->element_count * tensor->element_size_bytes,
                                    as_bytes ? GRAFT_DTYPE_UINT8 : tensor->dtype, &size);
  view.tensor.address = size ? tensor->address : &nowhere;
  return tensor_for(view);
}

template <typename Options>
Options limited_to(milliseconds timeout) {
  Options options;
  options.timeout = timeout;
  return options;
}

c10::intrusive_ptr<c10d::Work> start(c10d::Backend &gloo, graft_pattern pattern,
                                     const graft_collective_call &call, milliseconds timeout) {
  using Op = c10d::ReduceOp;
  constexpr Op::RedOpType kOps[] = {Op::SUM,  Op::PRODUCT, Op::MIN, Op::MAX,
                                    Op::BAND, Op::BOR,     Op::BXOR};
  std::vector<at::Tensor> dst{borrow(call.dst, pattern != GRAFT_ALL_REDUCE)};
  at::Tensor src = call.src ? borrow(call.src, true) : at::Tensor();
  switch (pattern) {
    case GRAFT_ALL_REDUCE: {
      auto options = limited_to<c10d::AllreduceOptions>(timeout);
      options.reduceOp = kOps[call.reduction];
      return gloo.allreduce(dst, options);
    }
    case GRAFT_ALL_GATHER:
      return gloo._allgather_base(dst[0], src, limited_to<c10d::AllgatherOptions>(timeout));
    case GRAFT_ALL_TO_ALL: {
      std::vector<int64_t> dst_bytes, src_bytes;
      for (int rank = 0; rank < gloo.getSize(); rank++) {
        dst_bytes.push_back(call.dst_counts[rank] * call.dst->element_size_bytes);
        src_bytes.push_back(call.src_counts[rank] * call.dst->element_size_bytes);
      }
      return gloo.alltoall_base(dst[0], src, dst_bytes, src_bytes,
                                limited_to<c10d::AllToAllOptions>(timeout));
    }
    default: {
      auto options = limited_to<c10d::BroadcastOptions>(timeout);
      options.rootRank = call.root;
      return gloo.broadcast(dst, options);
    }
  }
}

graft_status run_on_gloo(void *context, graft_pattern pattern, const graft_collective_call *call,
                         int64_t timeout_ms) noexcept {
  return in_words([&]() -> graft_status {
    start(*static_cast<Transport *>(context)->gloo, pattern, *call, milliseconds(timeout_ms))
        ->wait();
    return nullptr;
  });
}

graft_status await_message(Transport &transport, c10d::Work &work, milliseconds timeout) {
  {
    const std::lock_guard lock(transport.mutex);
    transport.messages.insert(&work);
  }
  const auto forget = c10::make_scope_exit([&] {
    const std::lock_guard lock(transport.mutex);
    transport.messages.erase(&work);
  });
  return work.wait(timeout) ? nullptr : graft_status_make(GRAFT_CODE_FAILED, "it was aborted");
}

std::vector<at::Tensor> borrow(const graft_message &message) {
  int64_t size = 0;
  graft_view view = graft_view_flat(message.size_bytes, GRAFT_DTYPE_UINT8, &size);
  view.tensor.address = message.bytes;
  return {tensor_for(view)};
}

graft_status exchange_messages(void *context, const graft_message *sent, graft_message *received,
                               int32_t tag, int64_t timeout_ms) noexcept {
  return in_words([&]() -> graft_status {
    auto &transport = *static_cast<Transport *>(context);
    c10::intrusive_ptr<c10d::Work> receiving, sending;
    if (received) {
      auto inbox = borrow(*received);
      receiving = received->peer == GRAFT_ANY_PEER
                      ? transport.gloo->recvAnysource(inbox, tag)
                      : transport.gloo->recv(inbox, received->peer, tag);
    }
    if (sent) {
      auto outbox = borrow(*sent);
      sending = transport.gloo->send(outbox, sent->peer, tag);
    }
    if (received) {
      GRAFT_TRY(await_message(transport, *receiving, milliseconds(timeout_ms)));
      received->peer = receiving->sourceRank();
    }
    return sent ? await_message(transport, *sending, milliseconds(timeout_ms)) : nullptr;
  });
}

graft_status combine_flat(const graft_tensor *total, void *other,
                          graft_reduction reduction) noexcept {
  return in_words([&]() -> graft_status {
    graft_tensor part = *total;
    part.address = other;
    at::Tensor dst = borrow(total, false);
    const at::Tensor src = borrow(&part, false);
    switch (reduction) {
      case GRAFT_REDUCTION_SUM: dst.add_(src); break;
      case GRAFT_REDUCTION_PRODUCT: dst.mul_(src); break;
      case GRAFT_REDUCTION_MIN: dst.clamp_max_(src); break;
      case GRAFT_REDUCTION_MAX: dst.clamp_min_(src); break;
      case GRAFT_REDUCTION_AND: dst.bitwise_and_(src); break;
      case GRAFT_REDUCTION_OR: dst.bitwise_or_(src); break;
      default: dst.bitwise_xor_(src);
    }
    return nullptr;
  });
}

void interrupt_messages(void *context) noexcept {
  auto &transport = *static_cast<Transport *>(context);
  const std::lock_guard lock(transport.mutex);
  for (c10d::Work *work : transport.messages) work->abort();
}

graft_status scale_flat(const graft_view *view, double factor, int64_t divisor) noexcept {
  return in_words([&]() -> graft_status {
    c10::OptionalStreamGuard guard;
    if (view->stream) guard.reset_stream(torch_stream(view->stream));
    const at::Tensor flat =
        tensor_for(*view, view->stream ? torch_stream(view->stream).device() : at::kCPU);
    if (factor != 1) flat.mul_(factor);
    if (divisor != 1 && flat.is_floating_point()) flat.div_(divisor);
    if (divisor != 1 && !flat.is_floating_point()) flat.div_(divisor, "trunc");
    return nullptr;
  });
}

// A connection of its own, since the program's may be held by a wait.
c10d::Store &keys_of(const graft_store *store) {
  const auto &own = *static_cast<const Transport::Store *>(store);
  std::call_once(own.has_keys, [&] { own.keys = own.shared->clone(); });
  return *own.keys;
}

graft_status put_key(const graft_store *store, const char *key, const void *bytes,
                     size_t size_bytes) noexcept {
  return in_words([&]() -> graft_status {
    const auto *first = static_cast<const uint8_t *>(bytes);
    keys_of(store).set(key, std::vector<uint8_t>(first, first + size_bytes));
    return nullptr;
  });
}

// The runtime does the waiting.
graft_status get_key(const graft_store *store, const char *key, int64_t,
                     void (*take)(void *, const void *, size_t), void *context) noexcept {
  return in_words([&]() -> graft_status {
    if (!keys_of(store).check({key})) return GRAFT_DECLINED;
    const std::vector<uint8_t> value = keys_of(store).get(key);
    take(context, value.data(), value.size());
    return nullptr;
  });
}

}  // namespace

const graft_transport Transport::functions = {run_on_gloo, exchange_messages, combine_flat,
                                              interrupt_messages, scale_flat};

Transport::Transport(c10::intrusive_ptr<c10d::Backend> gloo, c10::intrusive_ptr<c10d::Store> keys)
    : store{{sizeof(graft_store), put_key, get_key}, std::move(keys)}, gloo(std::move(gloo)) {}

}  // namespace graft
