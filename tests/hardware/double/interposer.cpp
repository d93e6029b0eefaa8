// verbena finds each of rdma-core's functions with dlvsym(), so this is the one symbol to interpose.

#include "hardware/double/interposer.hpp"

#include <dlfcn.h>
#include <pthread.h>

namespace verbena::test::adapter {

std::unique_lock<std::mutex> lock_double() {
  static constinit std::mutex mutex;
  [[maybe_unused]] static const int registered =
      ::pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  return std::unique_lock(mutex);
}

}  // namespace verbena::test::adapter

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's names are reserved.
extern "C" void* dlvsym(void* handle, const char* name, const char* version) noexcept {
  using namespace verbena::test::adapter;
  static const auto next = reinterpret_cast<decltype(&::dlvsym)>(::dlsym(RTLD_NEXT, "dlvsym"));
  Symbol symbol{.name = name, .address = next(handle, name, version)};
  if (symbol.address != nullptr || symbol.name.starts_with("mlx5dv_")) {
    replace_device_calls(symbol);
    replace_queue_pair_calls(symbol);
    replace_connection_calls(symbol);
  }
  return symbol.address;
}
