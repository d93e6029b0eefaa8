#include "supervision/activity.hpp"

#include <cstring>
#include <string_view>
#include <type_traits>
#include <utility>

namespace verbena::supervision {
namespace {

constexpr std::string_view activity_topic = "activity";

template <typename Value>
std::string image_of(const Value& value) {
  static_assert(std::is_empty_v<Value> || std::has_unique_object_representations_v<Value>);
  return {reinterpret_cast<const char*>(&value), std::is_empty_v<Value> ? 0 : sizeof value};
}

template <typename Value>
bool read_image(const std::string& image, Value& value) noexcept {
  if (image.size() != (std::is_empty_v<Value> ? 0 : sizeof value)) {
    return false;
  }
  std::memcpy(static_cast<void*>(&value), image.data(), image.size());
  return true;
}

template <std::size_t... indices>
bool read_alternative(std::size_t index, const std::string& image, Activity::What& what,
                      std::index_sequence<indices...> /*all*/) noexcept {
  return ((index == indices && read_image(image, what.emplace<indices>())) || ...);
}

}  // namespace

Record Activity::to_record() && {
  Record record{std::string(activity_topic), image_of(time), image_of(what.index()),
                std::visit([](const auto& one) { return image_of(one); }, what)};
  record.push_back(std::move(data));
  return record;
}

std::optional<Activity> Activity::from_record(const Record& record) {
  Activity read{};
  std::size_t index = 0;
  if (record.size() != 5 || record[0] != activity_topic || !read_image(record[1], read.time) ||
      !read_image(record[2], index) ||
      !read_alternative(index, record[3], read.what, std::make_index_sequence<std::variant_size_v<What>>())) {
    return std::nullopt;
  }
  read.data = record[4];
  return read;
}

}  // namespace verbena::supervision
