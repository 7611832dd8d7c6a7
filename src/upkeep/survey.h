// The survey has every index of the cluster assessed, and so makes up for jobs that were lost.
#pragma once

#include "training_queue/jobs.h"

namespace gpuivfpq {

// Takes the survey one step further, within a transaction.
void continue_survey(const Job& survey);

}  // namespace gpuivfpq
