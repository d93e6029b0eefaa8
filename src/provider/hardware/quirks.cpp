#include "provider/hardware/quirks.hpp"

#include <algorithm>
#include <array>

namespace verbena::hardware {
namespace {

struct Driver {
  std::uint32_t vendor = 0;
  Quirks quirks;
};

constexpr Driver rxe{0xffffff,
                     {.rings_by_system_call = true, .leaves_silently = true, .retries_for_ever = true}};
constexpr Driver siw{0x626d74,
                     {.rings_by_system_call = true,
                      .leaves_silently = true,
                      .mistakes_an_offset = true,
                      .misses_solicited_events = true,
                      .lends_unsignaled_pages = true,
                      .races_its_reply = true}};
constexpr Driver irdma{0x8086, {.resets_for_a_closed_port = true, .inlines_one_element = true}};
constexpr Driver cxgb4{0x1425, {.resets_for_a_closed_port = true, .fences_only_sends = true}};

}  // namespace

Quirks quirks_of(ibv_context& context) noexcept {
  constexpr std::array drivers{rxe, siw, irdma, cxgb4};
  ibv_device_attr attributes{};
  library().ibv_query_device(&context, &attributes);
  const auto* const found = std::ranges::find(drivers, attributes.vendor_id, &Driver::vendor);
  return found != drivers.end() ? found->quirks : Quirks();
}

}  // namespace verbena::hardware
