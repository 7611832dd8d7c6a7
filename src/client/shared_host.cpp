// A backend's view of a shared worker: starting it, and sending it messages.
#include "cache/time.h"
#include "client/host.h"
#include "client/message_wait.h"
#include "ipc/cards.h"
#include "ipc/control.h"
#include "ipc/queue.h"
#include "postgres/guard.h"
#include "postgres/settings.h"

namespace gpuivfpq {
namespace {

// A worker that has not announced itself after this long is taken never to have been forked.
constexpr TimestampTz kLaunchTimeout = 10 * USECS_PER_SEC;

// A worker that has stopped may keep its slot of max_worker_processes for this long.
constexpr TimestampTz kExitTime = 2 * USECS_PER_SEC;

bool is_ready(const WorkerControl& shared) { return shared.state == WorkerState::kReady; }

// A worker that has not answered for this long is passed over, unless the GPU is required.
constexpr std::chrono::seconds kStall(5);
constexpr const char* kStalled = "the GPU worker is not answering";
bool may_give_up() { return settings().device() != DeviceChoice::kGpu; }
bool stalled(const WorkerControl& shared) { return shared.stalled && may_give_up(); }

// Of the backends that find the worker stopped, one launches it.
void launch_if_due(uint32_t worker) {
  WorkerControl& shared = control().workers[worker];
  const TimestampTz time = GetCurrentTimestamp();
  {
    const SpinGuard guard(shared.lock);
    const bool lost =
        shared.state == WorkerState::kLaunched && time - shared.launched > kLaunchTimeout;
    if (!lost && !(shared.state == WorkerState::kStopped && shared.outage.may_retry(time))) return;
    shared.state = WorkerState::kLaunched;
    shared.launched = time;
  }
  // If it stops, the next scan starts another.
  if (launch_worker("gpuivfpq worker", "gpuivfpq_worker_main", BGW_NEVER_RESTART,
                    UInt32GetDatum(worker)))
    return;

  const std::string reason = "no background worker slot is free (max_worker_processes)";
  bool news = false;
  {
    const SpinGuard guard(shared.lock);
    if (shared.state == WorkerState::kLaunched) shared.state = WorkerState::kStopped;
    if (time - shared.stopped > kExitTime) news = shared.record_failure(reason, time);
  }
  if (news) log_fallback(reason);
}

Queue::KeepWaiting while_worker_answers(uint32_t worker) {
  return [worker, deadline = now() + kStall] {
    WorkerControl& shared = control().workers[worker];
    if (may_give_up() && now() > deadline && !shared.stalled.exchange(true)) {
      Queue::attach(worker).wake_worker();  // in case it has just gone idle
      log_fallback(kStalled);
    }
    return is_ready(shared) && !stalled(shared);
  };
}

class QueuedReply final : public PendingReply {
 public:
  QueuedReply(uint32_t worker, uint32_t slot, const Message& request)
      : worker_(worker), request_(Queue::attach(worker), slot, request) {}
  bool is_under_way() const override { return !request_.finished(); }
  bool wait(Message& reply) override {
    const pg::WaitScope waiting(pg::WaitEvent::kRequest);
    return request_.wait(reply, while_worker_answers(worker_));
  }

 private:
  uint32_t worker_;
  Queue::Submission request_;
};

class SharedHost final : public Host {
 public:
  explicit SharedHost(uint32_t worker) : worker_(worker) {}

  Readiness start() override {
    WorkerControl& shared = control().workers[worker_];
    if (is_ready(shared)) {
      return stalled(shared) ? Readiness{Readiness::State::kDown, kStalled}
                             : Readiness{Readiness::State::kReady, {}};
    }
    if (!card_of(worker_)) return {Readiness::State::kDown, "gpuivfpq.gpu has changed"};
    launch_if_due(worker_);

    WorkerState state{};
    Outage outage;
    {
      const SpinGuard guard(shared.lock);
      state = shared.state;
      outage = shared.outage;
    }
    if (state == WorkerState::kReady) return {Readiness::State::kReady, {}};
    if (!outage.ongoing()) return {Readiness::State::kStarting, "the GPU worker is starting"};
    return {state == WorkerState::kStopped ? Readiness::State::kDown : Readiness::State::kRetrying,
            outage.reason()};
  }

  bool running() override {
    const WorkerControl& shared = control().workers[worker_];
    return is_ready(shared) && !stalled(shared);
  }

  std::optional<Card> card() override { return running() ? card_of(worker_) : std::nullopt; }

  bool exchange(Message& message) override {
    const pg::WaitScope waiting(wait_event_for(message));
    return Queue::attach(worker_).exchange(message, while_worker_answers(worker_));
  }

  bool exchange_until(Message& message, Time deadline) override {
    const pg::WaitScope waiting(wait_event_for(message));
    return Queue::attach(worker_).exchange(message, [&] { return running() && now() < deadline; });
  }

  std::unique_ptr<PendingReply> submit(const Message& request) override {
    const std::optional<uint32_t> slot = Queue::attach(worker_).try_acquire(request);
    return slot ? std::make_unique<QueuedReply>(worker_, *slot, request) : nullptr;
  }

 private:
  uint32_t worker_;
};

}  // namespace

Host& shared_host(uint32_t worker) {
  static std::array<std::optional<SharedHost>, kMostCards> hosts;
  std::optional<SharedHost>& host = hosts[worker];
  return host ? *host : host.emplace(worker);
}

}  // namespace gpuivfpq
