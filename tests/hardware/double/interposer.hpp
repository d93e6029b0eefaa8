#pragma once

#include <mutex>
#include <string_view>

namespace verbena::test::adapter {

/// One of rdma-core's functions, once verbena has looked it up.
template <auto stand_in>
inline decltype(stand_in) real = nullptr;

/// A look-up by dlvsym(), whose result may be replaced.
struct Symbol {
  std::string_view name;
  void* address;

  template <auto stand_in>
  void replace(std::string_view wanted) {
    if (name == wanted) {
      real<stand_in> = reinterpret_cast<decltype(stand_in)>(address);
      address = reinterpret_cast<void*>(stand_in);
    }
  }
};

void replace_device_calls(Symbol& symbol);
void replace_queue_pair_calls(Symbol& symbol);
void replace_connection_calls(Symbol& symbol);

/// Guards all that the double remembers. A forked child finds it free.
std::unique_lock<std::mutex> lock_double();

}  // namespace verbena::test::adapter
