#include "engine/module.h"

#include <dlfcn.h>
#include <unistd.h>

#include <string>

#include "engine/blocked_signals.h"
#include "engine/error.h"

namespace gpuivfpq {
namespace {

[[noreturn]] void unavailable(const std::string& reason) {
  throw EngineError(EngineError::Kind::kUnavailable, reason);
}

std::string module_path() {
  Dl_info self{};
  if (dladdr(reinterpret_cast<void*>(&module_path), &self) == 0) {
    unavailable("the directory of the CUDA module is unknown");
  }
  const std::string path = self.dli_fname;
  return path.substr(0, path.rfind('/') + 1) + "gpuivfpq_cuda.so";
}

const Module* load() {
  const std::string path = module_path();
  if (access(path.c_str(), F_OK) != 0) {
    unavailable("the CUDA module is not installed: build with nvcc, or install the -cuda package");
  }
  const BlockedSignals blocked;
  // Loading the driver first gives a host that has none a clear reason.
  if (dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL) == nullptr) {
    unavailable(format("no NVIDIA driver was found (%s)", dlerror()));
  }
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) unavailable(format("the CUDA module did not load (%s)", dlerror()));
  const auto* module = static_cast<const Module*>(dlsym(library, "gpuivfpq_module"));
  if (module == nullptr || module->version != Module::kVersion) {
    unavailable("the CUDA module belongs to another version of gpuivfpq");
  }
  return module;
}

}  // namespace

const Module& cuda_module() {
  static const Module* const module = load();  // a failed load is retried on the next call
  return *module;
}

}  // namespace gpuivfpq
