#include "supervision/status.hpp"

#include <charconv>
#include <type_traits>
#include <utility>

#include "supervision/record.hpp"

namespace verbena::supervision {
namespace {

// A number is a field in decimal, and a list starts with its length.

template <typename Value>
void put_value(Record& record, Value& value) {
  if constexpr (std::is_integral_v<Value>) {
    record.push_back(std::to_string(std::uint64_t{value}));
  } else if constexpr (std::is_same_v<Value, std::string>) {
    record.push_back(std::move(value));
  } else if constexpr (requires { value.fields(); }) {
    std::apply([&](auto&... fields) { (put_value(record, fields), ...); }, value.fields());
  } else {
    record.push_back(std::to_string(value.size()));
    for (auto& element : value) {
      put_value(record, element);
    }
  }
}

class FieldReader {
 public:
  explicit FieldReader(std::string_view packet) : record_(from_packet(packet)) {}

  template <typename Value>
  bool read(Value& value) {
    if constexpr (requires { value.fields(); }) {
      return std::apply([this](auto&... fields) { return (this->read(fields) && ...); }, value.fields());
    } else {
      std::string text;
      std::uint64_t number = 0;
      const bool is_number =
          read(text) && std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc();
      return is_number && read_after(number, value);
    }
  }
  bool read(std::string& text) {
    if (next_ == record_.size()) {
      return false;
    }
    text = std::move(record_[next_++]);
    return true;
  }

 private:
  template <typename Number>
  static bool read_after(std::uint64_t number, Number& value) noexcept {
    value = static_cast<Number>(number);
    return true;
  }
  template <typename Element>
  bool read_after(std::uint64_t count, std::vector<Element>& list) {
    while (list.size() != count) {
      if (!read(list.emplace_back())) {
        return false;
      }
    }
    return true;
  }

  Record record_;
  std::size_t next_ = 0;
};

}  // namespace

std::string to_answer(DeviceStatus status) {
  Record record;
  put_value(record, status);
  return to_packet(record);
}

std::optional<DeviceStatus> from_answer(std::string_view answer) {
  DeviceStatus status;
  return FieldReader(answer).read(status) ? std::optional(std::move(status)) : std::nullopt;
}

}  // namespace verbena::supervision
