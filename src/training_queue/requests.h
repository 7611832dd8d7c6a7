// Decides when to queue an index for the background trainer.
#pragma once

#include "postgres/server.h"

namespace gpuivfpq {

bool may_auto_train(Relation index);

// VACUUM and ANALYZE call this.
void consider_training(Relation index);

// A scan calls this when it finds an unfinished training. After a crash no VACUUM may come to queue
// the index again, because the crash also loses the statistics that trigger autovacuum.
void resume_training(Relation index);

}  // namespace gpuivfpq
