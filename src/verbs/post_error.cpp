#include "verbena/base/result.hpp"

namespace verbena {

// A post returns only a code, so the words have to fit every post that can give it.
void detail::throw_post_error(Errc code) {
  switch (code) {
    case Errc::not_connected:
      throw Error(code, "post", {}, "post receives during set-up, and sends once the connection is up");
    case Errc::queue_full:
      throw Error(code, "post", {}, "take completions first, and signal one request in each queueful");
    case Errc::invalid_argument:
      throw Error(code, "post", "a request is malformed, as when it is longer than its remote buffer",
                  "preparing the same request names the flaw");
    case Errc::too_many_elements:
    case Errc::inline_too_large:
      throw Error(code, "post", {}, "ask for more in QueueSizes");
    case Errc::unsupported:
      throw Error(code, "post", "the connection lacks atomics or immediate data",
                  "check its capabilities first");
    default:
      throw Error(code, "post");
  }
}

}  // namespace verbena
