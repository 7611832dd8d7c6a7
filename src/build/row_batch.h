// The batches in which a build's rows reach the encoder, and leave it. Both kinds only point into
// memory, which may be shared with parallel workers.
#pragma once

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "engine/engine.h"
#include "model/space.h"
#include "table/table_reader.h"

namespace gpuivfpq {

struct BatchFormat {
  size_t rows;  // the capacity
  Shape shape;
  uint32_t words;  // filter words in each row
};

// Hands out the parts of a block of memory, each aligned to a cache line.
class MemoryParts {
 public:
  // With no memory, it only adds up their size.
  explicit MemoryParts(std::byte* memory = nullptr) : memory_(memory) {}

  template <class Item>
  Item* take(size_t count) {
    const size_t offset = std::exchange(size_, size_ + divide_up(count * sizeof(Item), 64) * 64);
    return memory_ != nullptr ? reinterpret_cast<Item*>(memory_ + offset) : nullptr;
  }
  size_t size() const { return size_; }

 private:
  std::byte* memory_;
  size_t size_ = 0;
};

// Table rows with prepared vectors.
struct RowBatch {
  struct RowInfo {
    RowId id;
    Prepared prepared;
  };

  RowBatch(MemoryParts& memory, const BatchFormat& format)
      : padded(format.shape.padded()),
        word_count(format.words),
        infos(memory.take<RowInfo>(format.rows)),
        rows(memory.take<float>(format.rows * padded)),
        words(memory.take<Word>(format.rows * word_count)) {}

  void add(const Space& space, const TableRow& row) {
    infos[size] = {row.id, row.vector.empty() ? Prepared{RowKind::kNull, 0}
                                              : space.prepare(row.vector, rows + size * padded)};
    std::ranges::copy(row.words, words + size++ * word_count);
  }

  // Copies `count` rows, from number `first` on, to the slots of `target` from `slot` on.
  void copy(size_t first, size_t count, const RowBatch& target, size_t slot) const {
    std::copy_n(infos + first, count, target.infos + slot);
    std::copy_n(rows + first * padded, count * padded, target.rows + slot * padded);
    std::copy_n(words + first * word_count, count * word_count, target.words + slot * word_count);
  }

  // Removes each row for whose number `remove` returns true. The last row takes its place.
  template <class Remove>
  void remove_if(Remove remove) {
    for (size_t r = size; r-- > 0;) {
      if (remove(r) && r != --size) copy(size, 1, *this, r);
    }
  }

  size_t size = 0;
  size_t padded;
  uint32_t word_count;
  RowInfo* infos;
  float* rows;  // [row][padded]
  Word* words;  // [row][filter word]
};

// Rows that are ready to be written. One without codes has only its list, its id and its words.
struct EncodedBatch {
  EncodedBatch(MemoryParts& memory, const BatchFormat& format)
      : code_bytes(format.shape.code_bytes()),
        word_count(format.words),
        size(memory.take<size_t>(1)),
        ids(memory.take<RowId>(format.rows)),
        encodings(memory.take<Encoding>(format.rows)),
        original_norms(memory.take<float>(format.rows)),
        codes(memory.take<uint8_t>(format.rows * code_bytes)),
        words(memory.take<Word>(format.rows * word_count)) {}

  // Calls visit(list, entry) for the rows of these lists.
  template <class Visit>
  void for_each(ListRange lists, Visit visit) const {
    for (size_t r = 0, end = *size; r < end; ++r) {
      const Encoding& encoding = encodings[r];
      // One comparison is predicted better than two.
      if (encoding.list - lists.first >= lists.end - lists.first) continue;
      visit(encoding.list, Entry{ids[r], encoding.term, encoding.error, original_norms[r],
                                 codes + r * code_bytes, 1, words + r * word_count});
    }
  }

  size_t code_bytes;
  uint32_t word_count;
  size_t* size;
  RowId* ids;
  Encoding* encodings;
  float* original_norms;
  uint8_t* codes;  // [row][code_bytes]
  Word* words;     // [row][filter word]
};

// One batch of each kind, in this process's memory.
class LocalBatch {
 public:
  explicit LocalBatch(const BatchFormat& format)
      : capacity_(format.rows),
        memory_(bytes(format)),
        parts_(memory_.data()),
        rows_(parts_, format),
        encoded_(parts_, format) {}
  LocalBatch(const LocalBatch&) = delete;
  LocalBatch& operator=(const LocalBatch&) = delete;

  std::span<std::byte> memory() { return memory_; }
  bool full() const { return rows_.size == capacity_; }
  void add(const Space& space, const TableRow& row) { rows_.add(space, row); }
  // Returns the rows so far and empties the batch. They are valid until the next row is added.
  RowBatch take() {
    const RowBatch rows = rows_;
    rows_.size = 0;
    return rows;
  }
  const EncodedBatch& encoded() const { return encoded_; }

 private:
  static size_t bytes(const BatchFormat& format) {
    MemoryParts parts;
    const RowBatch rows(parts, format);
    const EncodedBatch encoded(parts, format);
    return parts.size();
  }

  size_t capacity_;
  std::vector<std::byte> memory_;
  MemoryParts parts_;
  RowBatch rows_;
  EncodedBatch encoded_;
};

}  // namespace gpuivfpq
