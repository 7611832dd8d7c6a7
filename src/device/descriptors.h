// Tells PostgreSQL how many file descriptors CUDA holds in this process. PostgreSQL keeps files
// open up to the process's limit, and closes some only for the descriptors that it has been told
// of.
#pragma once

#include <functional>

namespace gpuivfpq {

// Makes room for a call that may load the driver or create a context, runs it, and reports the
// descriptors that it has left open. Throws an EngineError if PostgreSQL cannot spare the room.
void report_descriptors_of(const std::function<void()>& call);

// Gives back to PostgreSQL the descriptors that CUDA has closed since. It cannot fail.
void release_closed_descriptors();

}  // namespace gpuivfpq
