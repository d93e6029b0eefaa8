// What a device says of itself.

#include <algorithm>
#include <span>
#include <string_view>

#include "hardware/double/double.hpp"
#include "hardware/double/interposer.hpp"
#include "hardware/double/queue_pairs.hpp"

namespace verbena::test::adapter {
namespace {

ibv_device** get_device_list(int* count) {
  ibv_device** list = real<get_device_list>(count);
  for (ibv_device* device : std::span(list, list != nullptr ? static_cast<std::size_t>(*count) : 0)) {
    if (has(Habit::no_connections)) {
      device->transport_type = IBV_TRANSPORT_UNSPECIFIED;
    }
    // verbena knows the drop-in's device by its name, and would not take it for an adapter.
    if (std::string_view(std::data(device->name)) == "verbena0") {
      std::ranges::copy("double0", std::data(device->name));
    }
  }
  return list;
}

ibv_context* open_device(ibv_device* device) {
  ibv_context* context = real<open_device>(device);
  if (context != nullptr) {
    replace_data_path(*context);
  }
  return context;
}

int query_device(ibv_context* context, ibv_device_attr* attributes) {
  constexpr std::uint32_t intel = 0x8086;
  constexpr std::uint32_t chelsio = 0x1425;
  const int result = real<query_device>(context, attributes);
  if (has(Habit::swapped_refusal) || has(Habit::one_inline_element)) {
    attributes->vendor_id = intel;
  } else if (has(Habit::unfenced_writes)) {
    attributes->vendor_id = chelsio;
  }
  return result;
}

int query_port(ibv_context* context, std::uint8_t number, ibv_port_attr* attributes) {
  const int result = real<query_port>(context, number, attributes);
  if (has(Habit::message_limit)) {
    attributes->max_msg_sz = 1U << 30U;
  }
  return result;
}

bool is_mlx5(ibv_device* /*device*/) { return has(Habit::scatter_to_completion); }

}  // namespace

void replace_device_calls(Symbol& symbol) {
  symbol.replace<get_device_list>("ibv_get_device_list");
  symbol.replace<open_device>("ibv_open_device");
  symbol.replace<query_device>("ibv_query_device");
  symbol.replace<query_port>("ibv_query_port");
  symbol.replace<is_mlx5>("mlx5dv_is_supported");
}

}  // namespace verbena::test::adapter
