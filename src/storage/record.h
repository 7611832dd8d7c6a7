// One generic WAL record. It edits copies of pages; finish() applies and logs them at once.
#pragma once

#include "storage/locked_page.h"

namespace gpuivfpq {

class Record {
 public:
  explicit Record(Relation index) : state_(pg::call([&] { return GenericXLogStart(index); })) {}

  Page edit(const LockedPage& page, int flags = 0) {
    return pg::call([&] { return GenericXLogRegisterBuffer(state_, page.buffer(), flags); });
  }
  void finish() {
    pg::call([&] { GenericXLogFinish(state_); });
  }

 private:
  GenericXLogState* state_;
};

}  // namespace gpuivfpq
