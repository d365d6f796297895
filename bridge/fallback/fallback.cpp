// The host fallback: runs the CPU's kernel on CPU tensors that stand in for the device's.
#include <ATen/MemoryOverlap.h>
#include <c10/core/CPUAllocator.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <string>

#include "bridge/fallback/fallback.h"
#include "bridge/frontend.h"

namespace graft {
namespace {

// A CPU storage that aliases, or is a staging copy of part of, a device storage.
struct CpuStorage {
  c10::Storage host;
  const c10::StorageImpl *device;  // Kept alive by an operand.
  int64_t start_bytes;             // Where the host storage starts in the device storage.
  const void *first_address;       // Changes if the kernel resizes it.
};

struct Operand {
  const at::Tensor *device;  // The caller's.
  at::Tensor host;
  bool is_written;     // By the schema.
  std::string before;  // Its bytes, where only those that change are to be written back.
};

void drop_storage(void *storage) {
  c10::intrusive_ptr<c10::StorageImpl>::reclaim(static_cast<c10::StorageImpl *>(storage));
}

c10::Storage host_storage(size_t size_bytes) {
  return {{}, static_cast<int64_t>(size_bytes), c10::GetCPUAllocator(), true};
}

class HostCall {
 public:
  HostCall(const Call &call, graft_route route)
      : call_(call),
        route_(route),
        device_(graft_stream_device(call.stream)),
        is_visible_(graft_device_get_info(device_)->flags & GRAFT_DEVICE_HOST_VISIBLE) {}

  void run() {
    if (is_visible_)
      check(graft_stream_drain(call_.stream));
    else
      plan_staging();
    torch::jit::Stack stack;
    stack.reserve(call_.args.size());
    for (size_t i = 0; i < call_.args.size(); i++) stack.push_back(to_host(i));
    if (call_.op.generator_index) widen_chances(stack);
    if (call_.op.needs_contiguous_out)
      compute_into_contiguous(stack);
    else
      compute(stack);
    for (const Operand &operand : operands_) write_back(operand);
    for (size_t i = 0; i < stack.size(); i++)
      if (!call_.op.returned_args[i])
        call_.results[i] =
            map_tensors(stack[i], [&](const at::Tensor &result) { return to_device(result); });
  }

 private:
  graft_access access_to(size_t index) const { return graft_op_access(call_.op.record, index); }

  static constexpr graft_access kUpdated = GRAFT_ACCESS_READ | GRAFT_ACCESS_WRITE;

  bool writes_changes(const at::Tensor &tensor, graft_access access) const {
    return !call_.op.is_pytorchs_own ||
           (access == kUpdated &&
            graft_op_must_write_exactly(call_.op.record, view_of(tensor, call_.stream).buffer));
  }

  void widen_chances(torch::jit::Stack &stack) const {
    const int index = graft_op_probabilities_index(graft_op_name(call_.op.record));
    if (index < 0) return;
    c10::IValue &chances = stack[static_cast<size_t>(index)];
    if (chances.toTensor().is_floating_point()) chances = chances.toTensor().to(at::kDouble);
  }

  void compute(torch::jit::Stack &stack) const {
    const auto end_activity =
        c10::make_scope_exit([this, entry = graft_timeline_begin(call_.stream)] {
          graft_timeline_end(entry, route_, graft_op_name(call_.op.record));
        });
    // CPU autocast would reach the ops that the kernel calls in turn.
    const auto exact = without_autocast();
    const auto kernel = [&] {
      call_.op.handle.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
    };
    if (call_.op.is_pytorchs_own)
      kernel();
    else
      call_with_device_draws(device_of(device_).index(), kernel);
  }

  // Several of the CPU's kernels take it for granted that `out` is contiguous, and otherwise give
  // wrong values or write past its end: tril, narrow_copy and avg_pool3d, for instance.
  void compute_into_contiguous(torch::jit::Stack &stack) const {
    std::vector<std::pair<at::Tensor, at::Tensor>> copies;
    for (size_t i = 0; i < stack.size(); i++) {
      if (access_to(i) != GRAFT_ACCESS_WRITE) continue;
      stack[i] = map_tensors(stack[i], [&](const at::Tensor &out) {
        // An `out` with internal overlap is passed as it is, for the kernel to reject.
        if (out.is_contiguous() || at::has_internal_overlap(out) == at::MemOverlap::Yes) return out;
        return copies.emplace_back(out, out.contiguous()).second;
      });
    }
    compute(stack);
    for (const auto &[out, contiguous] : copies) out.resize_as_(contiguous).copy_(contiguous);
  }

  // ------------------------------------------------------------------ To the host

  void plan_staging() {
    c10::SmallVector<graft_view, 8> views, storages;
    for (size_t i = 0; i < call_.args.size(); i++)
      for_each_tensor(call_.args[i], [&](const at::Tensor &tensor) {
        if (!is_ours(tensor)) return;
        views.push_back(view_of(tensor, call_.stream));
        views.back().tensor.access = access_to(i);
        // Another library's kernel may reach past a tensor, or rely on its offset.
        if (!call_.op.is_pytorchs_own && tensor.numel()) storages.push_back(whole_storage(tensor));
      });
    views.append(storages.begin(), storages.end());
    places_ = arena_new<graft_staging_place>(arena_.get(), views.size());
    check(graft_staging_plan(views.data(), views.size(), arena_.get(), places_));
  }

  graft_view whole_storage(const at::Tensor &tensor) {
    graft_view view = graft_view_flat(tensor.storage().nbytes(), dtype_of(tensor.scalar_type()),
                                      arena_new<int64_t>(arena_.get(), 1));
    check(graft_view_place_at(backend, &view, tensor.storage().data(), find_current_stream));
    view.tensor.access = GRAFT_ACCESS_READ;
    return view;
  }

  c10::IValue to_host(size_t index) {
    const c10::IValue &value = call_.args[index];
    if (value.isDevice() && value.toDevice().type() == kDeviceType) return c10::Device(at::kCPU);
    if (index == call_.op.generator_index) return host_generator(call_.draw);
    return map_tensors(value, [&](const at::Tensor &tensor) {
      if (!is_ours(tensor)) return tensor;
      operands_.push_back(
          {&tensor, cpu_tensor_for(tensor), bool(access_to(index) & GRAFT_ACCESS_WRITE), {}});
      Operand &operand = operands_.back();
      if (!is_visible_ &&
          (writes_changes(tensor, access_to(index)) || graft_op_may_write(call_.op.record, index)))
        operand.before = bytes_of(operand.host);
      return operand.host;
    });
  }

  at::Tensor cpu_tensor_for(const at::Tensor &tensor) {
    // Kernels ask whether two arguments are the same tensor, but not of the items of long lists.
    constexpr size_t kMaxCompared = 16;
    for (size_t i = 0; i < std::min(operands_.size(), kMaxCompared); i++)
      if (operands_[i].device->is_same(tensor)) return operands_[i].host;
    if (!tensor.numel()) return tensor_like(tensor, host_storage(0), 0);
    const CpuStorage &cpu = is_visible_ ? alias(tensor) : stage(tensor, places_[operands_.size()]);
    const int64_t offset_bytes = is_visible_
                                     ? offset_bytes_of(tensor)
                                     : static_cast<int64_t>(places_[operands_.size()].offset_bytes);
    return tensor_like(tensor, cpu.host, offset_bytes);
  }

  const CpuStorage &alias(const at::Tensor &tensor) {
    const c10::Storage &storage = tensor.storage();
    for (const CpuStorage &cpu : storages_)
      if (cpu.device == storage.unsafeGetStorageImpl()) return cpu;
    // The alias keeps the device's storage alive, in case the kernel keeps the alias.
    c10::DataPtr data(storage.data_ptr().get(), c10::Storage(storage).unsafeReleaseStorageImpl(),
                      drop_storage, at::kCPU);
    return add_storage({{}, storage.nbytes(), std::move(data), c10::GetCPUAllocator(), true},
                       tensor, 0);
  }

  const CpuStorage &stage(const at::Tensor &tensor, const graft_staging_place &place) {
    size_t &number = place.staging->number;
    if (number) return storages_[number - 1];
    c10::Storage host = host_storage(place.staging->size_bytes);
    check(graft_staging_fetch(place.staging, host.mutable_data()));
    number = storages_.size() + 1;
    return add_storage(std::move(host), tensor,
                       offset_bytes_of(tensor) - static_cast<int64_t>(place.offset_bytes));
  }

  const CpuStorage &add_storage(c10::Storage host, const at::Tensor &tensor, int64_t start_bytes) {
    const void *address = host.data();
    storages_.push_back(
        {std::move(host), tensor.storage().unsafeGetStorageImpl(), start_bytes, address});
    return storages_.back();
  }

  // ------------------------------------------------------------------ And back

  static std::string_view bytes_of(const at::Tensor &host) {
    const graft_view view = view_of(host, nullptr);
    return {static_cast<const char *>(view.tensor.address), graft_view_span_bytes(&view)};
  }

  void write_back(const Operand &operand) {
    const at::Tensor &device = *operand.device, &host = operand.host;
    if (!operand.is_written && (operand.before.empty() || operand.before == bytes_of(host))) return;
    // A kernel may leave its result conjugated, and say so only by this bit.
    if (host.is_conj() != device.is_conj()) device._set_conj(host.is_conj());
    if (host.is_neg() != device.is_neg()) device._set_neg(host.is_neg());
    const bool has_moved = host.sizes() != device.sizes() || host.strides() != device.strides();
    if (has_moved) {
      if (!device.storage().nbytes() && host.numel()) return deliver(device, move_to_device(host));
      restride(device, host.sizes(), host.strides());
      // The out= tensor may have grown into an input that the kernel had in another staging copy.
      for (const Operand &other : operands_)
        if (!other.host.is_alias_of(host)) at::assert_no_partial_overlap(device, *other.device);
    }
    const graft_view dst = view_of(device, call_.stream), src = view_of(host, nullptr);
    if (!operand.before.empty() && !has_moved && writes_changes(device, kUpdated))
      check(graft_copy_changes(&dst, &src, operand.before.data()));
    else if (dst.tensor.address != src.tensor.address)
      check(graft_copy_for_op(&dst, &src));
  }

  at::Tensor to_device(const at::Tensor &result) {
    for (const Operand &operand : operands_)
      if (operand.host.is_same(result)) return *operand.device;
    if (!result.is_cpu()) return result;
    if (result.is_sparse() || result.key_set().has(c10::DispatchKey::SparseCsr))
      return result.to(device_of(device_));
    TORCH_CHECK_NOT_IMPLEMENTED(
        result.layout() == at::kStrided && !result.is_quantized() && !result.is_nested(),
        graft_op_name(call_.op.record), ": ", graft_backend_name(backend), kLacksLayout);
    check_dtype(device_, result.scalar_type());
    for (const CpuStorage &cpu : storages_)
      if (cpu.host.is_alias_of(result.storage()) && cpu.host.data() == cpu.first_address)
        return tensor_like(result, owner_of(cpu), cpu.start_bytes + offset_bytes_of(result));
    at::Tensor moved = move_to_device(result);
    // Other results may be views of the same storage.
    if (result.storage().use_count() > 1) {
      add_storage(result.storage(), moved, 0);
      shared_results_.push_back(moved);
    }
    return moved;
  }

  static c10::Storage owner_of(const CpuStorage &cpu) {
    return c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(
        const_cast<c10::StorageImpl *>(cpu.device));
  }

  at::Tensor move_to_device(const at::Tensor &host) {
    return tensor_like(host, storage_on_device(host), offset_bytes_of(host));
  }

  c10::Storage storage_on_device(const at::Tensor &host) {
    const c10::Storage &source = host.storage();
    const size_t size_bytes = source.nbytes();
    if (!size_bytes) return storage_of(nullptr, device_);
    graft_buffer *buffer = nullptr;
    // Memory is adopted only if nothing outside this call can still reach it.
    if (is_visible_ && source.resizable() && is_private(host)) {
      c10::Storage owner = source;
      graft_status status = graft_buffer_adopt(call_.stream, source.mutable_data(), size_bytes,
                                               drop_storage, owner.unsafeGetStorageImpl(), &buffer);
      if (status != GRAFT_DECLINED) {
        check(status);
        owner.unsafeReleaseStorageImpl();
        return storage_of(buffer, device_);
      }
    }
    check(graft_buffer_allocate(call_.stream, size_bytes, &buffer));
    c10::Storage storage = storage_of(buffer, device_);
    check(
        graft_copy_fill_buffer(buffer, call_.stream, source.data(), dtype_of(host.scalar_type())));
    return storage;
  }

  bool is_private(const at::Tensor &host) const {
    if (host.storage().use_count() != 1) return false;
    // An out= CPU tensor is also held by its operand, and a result only by the stack.
    return host.use_count() == 1 ||
           std::any_of(operands_.begin(), operands_.end(),
                       [&](const Operand &operand) { return &operand.host == &host; });
  }

  const Call &call_;
  const graft_route route_;
  const graft_device *device_;
  const bool is_visible_;
  Arena arena_;
  graft_staging_place *places_ = nullptr;  // By operand.
  c10::SmallVector<Operand, 6> operands_;
  c10::SmallVector<CpuStorage, 6> storages_;
  std::vector<at::Tensor> shared_results_;
};

}  // namespace

void run_on_host(const Call &call, graft_route route) { HostCall(call, route).run(); }

}  // namespace graft
