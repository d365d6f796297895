// Shows the runtime's timeline in torch.profiler.
#include <c10/util/ApproximateClock.h>
#include <torch/csrc/profiler/stubs/base.h>

#ifdef USE_KINETO
#include <libkineto.h>
#include <output_base.h>
#endif

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "bridge/bridge.h"

namespace graft {
namespace {

// Without Kineto, the profiler times each op between two events.
class EventTimer final : public torch::profiler::impl::ProfilerStubs {
  using Event = torch::profiler::impl::ProfilerVoidEventStub;

 public:
  bool enabled() const override { return true; }

  void record(c10::DeviceIndex *device, Event *event, int64_t *cpu_ns) const override {
    graft_event *recorded = nullptr;
    check(graft_event_record(current_stream(-1), true, &recorded));
    *event = std::shared_ptr<graft_event>(recorded, graft_event_release);
    if (device) *device = resolve_index(-1);
    if (cpu_ns) *cpu_ns = c10::getTime();
  }

  float elapsed(const Event *start, const Event *end) const override {
    auto *from = static_cast<graft_event *>(start->get()),
         *to = static_cast<graft_event *>(end->get());
    check(graft_event_synchronize(from));
    check(graft_event_synchronize(to));
    int64_t nanoseconds = 0;
    check(graft_event_elapsed(from, to, &nanoseconds));
    return static_cast<float>(nanoseconds) / 1000;
  }

  void onEachDevice(std::function<void(int)> visit) const override { visit(resolve_index(-1)); }
  void synchronize() const override { check(graft_device_synchronize(device_at(-1))); }
  void mark(const char *) const override {}
  void rangePush(const char *) const override {}
  void rangePop() const override {}
};

#ifdef USE_KINETO

using libkineto::ActivityType;

// The profiler's numbers for the ops that this thread is inside.
thread_local std::vector<uint64_t> enclosing_ops;

class Session final : public libkineto::IActivityProfilerSession {
 public:
  void start() override {
    graft_timeline_start(
        backend, []() -> uint64_t { return enclosing_ops.empty() ? 0 : enclosing_ops.back(); });
  }

  void stop() override { graft_timeline_stop(backend); }
  void pushCorrelationId(uint64_t id) override { enclosing_ops.push_back(id); }

  void popCorrelationId() override {
    if (!enclosing_ops.empty()) enclosing_ops.pop_back();
  }

  void processTrace(libkineto::ActivityLogger &logger) override {
    processTrace(
        logger, [](int32_t) { return nullptr; }, 0, 0);
  }

  void processTrace(libkineto::ActivityLogger &logger, libkineto::getLinkedActivityCallback find_op,
                    int64_t start_time, int64_t) override {
    std::vector<graft_activity> activities;
    graft_status status = graft_timeline_collect(backend, keep, &activities);
    if (status) {
      TORCH_WARN("the profile lacks device times: ", graft_status_message(status));
    }
    graft_status_free(status);

    std::set<const graft_stream *> named;
    for (const graft_activity &activity : activities) {
      if (named.insert(activity.stream).second) name_track(logger, activity.stream, start_time);
      libkineto::GenericTraceActivity &added = add(activity);
      added.linked = activity.tag ? find_op(static_cast<int32_t>(activity.tag)) : nullptr;
      added.log(logger);
    }
  }

  std::vector<std::string> errors() override { return {}; }
  std::vector<libkineto::ResourceInfo> getResourceInfos() override { return {}; }
  std::unique_ptr<libkineto::CpuTraceBuffer> getTraceBuffer() override { return std::move(trace_); }

  // Without device info, Kineto would name the tracks after GPUs.
  std::unique_ptr<libkineto::DeviceInfo> getDeviceInfo() override {
    return std::make_unique<libkineto::DeviceInfo>(device_info(0));
  }

 private:
  static void keep(void *activities, const graft_activity *activity) noexcept {
    static_cast<std::vector<graft_activity> *>(activities)->push_back(*activity);
  }

  static libkineto::DeviceInfo device_info(int32_t index) {
    constexpr int64_t kAfterAllProcesses = 5000000;
    const std::string name = c10::str(graft_backend_name(backend), ":", index);
    return {index, kAfterAllProcesses + index, name, name};
  }

  static void name_track(libkineto::ActivityLogger &logger, const graft_stream *stream,
                         int64_t time) {
    const int32_t index = graft_device_index(graft_stream_device(stream)),
                  id = graft_stream_id(stream);
    logger.handleDeviceInfo(device_info(index), time);
    // The order of the constructor's arguments differs between versions.
    libkineto::ResourceInfo track{0, 0, 0, c10::str("stream ", id)};
    track.deviceId = index;
    track.id = track.sortIndex = id;
    logger.handleResourceInfo(track, time);
  }

  libkineto::GenericTraceActivity &add(const graft_activity &activity) {
    const bool is_copy = activity.route == GRAFT_ROUTE_TRANSFER;
    trace_->emplace_activity(trace_->span,
                             is_copy ? ActivityType::GPU_MEMCPY : ActivityType::CONCURRENT_KERNEL,
                             c10::str(graft_activity_prefix(&activity), activity.name));
    libkineto::GenericTraceActivity &added = *trace_->activities.back();
    added.startTime = activity.start_nanoseconds;
    added.endTime = activity.end_nanoseconds;
    added.id = static_cast<int32_t>(trace_->activities.size());
    added.device = graft_device_index(graft_stream_device(activity.stream));
    added.resource = graft_stream_id(activity.stream);
    added.addMetadata("stream", added.resource);
    return added;
  }

  std::unique_ptr<libkineto::CpuTraceBuffer> trace_ = std::make_unique<libkineto::CpuTraceBuffer>();
};

class Profiler final : public libkineto::IActivityProfiler {
 public:
  const std::string &name() const override { return name_; }
  const std::set<ActivityType> &availableActivities() const override { return activities_; }

  std::unique_ptr<libkineto::IActivityProfilerSession> configure(
      const std::set<ActivityType> &wanted, const libkineto::Config &) override {
    return wanted.count(ActivityType::CONCURRENT_KERNEL) ? std::make_unique<Session>() : nullptr;
  }

  std::unique_ptr<libkineto::IActivityProfilerSession> configure(
      int64_t, int64_t, const std::set<ActivityType> &wanted,
      const libkineto::Config &config) override {
    return configure(wanted, config);
  }

 private:
  const std::string name_ = "graft";
  const std::set<ActivityType> activities_{ActivityType::CONCURRENT_KERNEL,
                                           ActivityType::GPU_MEMCPY};
};

#endif

}  // namespace

void install_profiler() {
  torch::profiler::impl::registerPrivateUse1Methods(new EventTimer);
#ifdef USE_KINETO
  libkineto::api().registerProfilerFactory([] { return std::make_unique<Profiler>(); });
#endif
}

}  // namespace graft
