// The host inside a backend. It serves temporary tables, and every index if shared_worker is off.
#include "cache/service.h"
#include "client/host.h"
#include "device/descriptors.h"
#include "device/device.h"
#include "postgres/guard.h"
#include "postgres/settings.h"

namespace gpuivfpq {
namespace {

constexpr std::chrono::seconds kSweepInterval(1);

class LocalHost final : public Host {
 public:
  Readiness start() override {
    if (!running() && outage_.may_retry(GetCurrentTimestamp())) {
      run_or_stop([this] {
        service_ = std::make_unique<Service>(
            open_device(), [](Message& /*message*/) {}, log_fallback);
        identity_ = device_identity();
        outage_.suspend(GetCurrentTimestamp());
      });
    }
    if (service_) return {Readiness::State::kReady, {}};
    return {Readiness::State::kDown, outage_.reason()};
  }

  bool running() override {
    if (identity_ != device_identity()) stop();
    return service_ != nullptr;
  }

  // Batches are short, so interrupts wait for the next.
  bool exchange(Message& message) override {
    pg::poll();
    return run_or_stop([&] {
      service_->set_budget(settings().gpu_memory_bytes());
      if (now() > next_sweep_) {
        service_->sweep();
        next_sweep_ = now() + kSweepInterval;
      }
      service_->accept(message);
      while (service_->busy()) service_->advance();
    });
  }

 private:
  void stop() {
    if (service_ == nullptr) return;
    service_.reset();
    release_closed_descriptors();
  }

  // Whatever goes wrong, no service is left holding a message that its sender has given up.
  bool run_or_stop(const std::function<void()>& work) {
    try {
      work();
      return true;
    } catch (const EngineError& error) {
      if (service_) note_engine_error(error);
      stop();
      if (outage_.record(error.what(), GetCurrentTimestamp())) log_fallback(error.what());
      return false;
    } catch (...) {
      stop();
      throw;
    }
  }

  std::unique_ptr<Service> service_;
  int identity_ = 0;
  Outage outage_;
  Time next_sweep_;
};

}  // namespace

Host& local_host() {
  // Never destroyed: at exit the CUDA runtime may have gone first.
  static auto* const host = new LocalHost;
  return *host;
}

}  // namespace gpuivfpq
