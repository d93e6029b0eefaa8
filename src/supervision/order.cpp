#include "supervision/order.hpp"

#include <charconv>

#include "base/errors.hpp"

namespace verbena::supervision {

std::string Order::to_words() const {
  return std::string(order_prefix) + std::to_string(identity) + ' ' + std::to_string(seed) + ' ' + fault +
         '\n';
}

Order Order::from_words(std::string_view words) {
  bool is_whole = words.starts_with(order_prefix) && words.ends_with('\n');
  Order order;
  words = is_whole ? words.substr(order_prefix.size(), words.size() - order_prefix.size() - 1) : "";
  for (std::uint64_t* number : {&order.identity, &order.seed}) {
    const std::string_view digits = words.substr(0, words.find(' '));
    const char* const start = digits.data();
    const char* const end = start + digits.size();
    is_whole = is_whole && digits.size() < words.size() && std::from_chars(start, end, *number).ptr == end;
    words.remove_prefix(is_whole ? digits.size() + 1 : 0);
  }
  if (!is_whole) {
    throw Error(Errc::protocol_error, "read an order", "the order is not whole");
  }
  order.fault = words;
  return order;
}

}  // namespace verbena::supervision
