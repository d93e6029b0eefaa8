#pragma once

#include <cstdint>
#include <map>
#include <sstream>
#include <string>

namespace verbena::test::ibv {

/// A line such as "post send size=8 key=foreign": a verb, perhaps an object, and settings.
class OrderLine {
 public:
  explicit OrderLine(const std::string& line) {
    std::istringstream words(line);
    words >> verb;
    for (std::string word; words >> word;) {
      if (const std::size_t sign = word.find('='); sign != std::string::npos) {
        settings_[word.substr(0, sign)] = word.substr(sign + 1);
      } else {
        object = word;
      }
    }
  }

  [[nodiscard]] std::string word(const std::string& name, const std::string& usual) const {
    const auto found = settings_.find(name);
    return found != settings_.end() ? found->second : usual;
  }
  template <typename Number = std::uint32_t>
  [[nodiscard]] Number number(const std::string& name, std::uint64_t usual = 0) const {
    return static_cast<Number>(std::stoull(word(name, std::to_string(usual)), nullptr, 0));
  }

  std::string verb;
  std::string object;

 private:
  std::map<std::string, std::string> settings_;
};

}  // namespace verbena::test::ibv
