#pragma once

// Everything that tests share, in namespace verbena::test.

#include "support/child_process.hpp"
#include "support/deviations.hpp"
#include "support/errors.hpp"
#include "support/network_namespace.hpp"
#include "support/patterns.hpp"
#include "support/peer.hpp"
#include "support/resources.hpp"
#include "support/scale.hpp"
#include "support/target.hpp"
