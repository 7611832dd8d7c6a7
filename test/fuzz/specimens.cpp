#include "specimens.h"

#include <algorithm>
#include <random>

#include "engine/cpu_quantizer.h"
#include "storage/changes.h"
#include "storage/directory_writer.h"
#include "storage/generations.h"
#include "storage/index_writer.h"

namespace gpuivfpq::fuzz {
namespace {

std::shared_ptr<Quantizer> make_quantizer(const Shape& shape) {
  auto quantizer = std::make_shared<Quantizer>(shape);
  // The other centroids are all zero, so that most of their lists are empty.
  for (uint32_t list = shape.lists - std::min(shape.lists, 3U); list < shape.lists; ++list)
    quantizer->centroids()[list * shape.padded() + list % shape.padded()] = 0.5;
  // Each half of a codeword depends on four bits of its code, so this suits 4-bit and 8-bit codes.
  for (size_t at = 0; at < shape.codebook_floats(); ++at) {
    const size_t code =
        at / shape.width % kCodewords >> (at % shape.width < shape.width / 2 ? 0 : 4);
    quantizer->codebooks()[at] = static_cast<float>(code % 16) / 8 - 1;
  }
  for (size_t at = 0; at < shape.rotation_floats(); at += shape.padded() + 1)
    quantizer->rotation()[at] = 1;
  return quantizer;
}

Calibration make_calibration() {
  Calibration::Curve curve{{}, {}, 1};
  curve.probes.fill(1);
  curve.margins.fill(0.3F);
  const Calibration::Reach reach{curve.margins, 1, 1.1F};
  return {{curve, curve}, 1, 1, 1, 2, 3, 2, 1, {{{reach, reach}, 1, 2}}};
}

void write_generation(Relation index, const Meta& base, const Shape& shape) {
  LiveFile pages(index);
  IndexWriter writer(pages, base, shape, 1 << 20);
  const Space space(base.metric, kDimensions, shape);
  const auto quantizer = make_quantizer(shape);
  std::vector<Word> words(kWords);
  std::vector<float> row(shape.padded());
  std::vector<uint8_t> codes(shape.code_bytes());
  for (RowId id = 1; id <= kRows; ++id) {
    words[0] = id % 3;
    if (shape.lists == 0 || id % 20 == 0) {
      writer.add(shape.lists + id % kCodelessLists, {.id = id, .words = words.data()});
      continue;
    }
    const float original_norm = space.prepare(vector_of(id), row.data()).original_norm;
    const Encoding encoding = CpuQuantizer(quantizer).encode(row.data(), codes.data());
    writer.add(encoding.list,
               {id, encoding.term, encoding.error, original_norm, codes.data(), 1, words.data()});
  }
  writer.finish_lists(kDimensions);
  if (shape.lists > 0) writer.add_model({space, make_calibration()}, *quantizer);
  change_meta(index, [&](MetaPage& page) { page = writer.page(); });
}

// The index has the retired pages of an untrained generation.
FileImage make_specimen(uint64_t nonce, Metric metric, const Shape& shape) {
  FileImage file(1);
  initialize<StoredMetaPage>(file[0].data());
  Relation index = mount(file);
  Meta base = first_generation(metric, kWords);
  base.nonce = nonce;
  write_generation(index, base, {});
  base.generation = base.last_generation = 2;
  write_generation(index, base, shape);
  return mounted_file();
}

// Gives an index another directory than a build would, so that a small one can have any layout.
FileImage with_directory(const FileImage& image, uint32_t format_version, uint32_t stripes,
                         uint32_t leaves) {
  Relation index = mount(image);
  const IndexFile file(index);
  std::vector<ListEntry> entries(file.meta().all_lists());
  for (uint32_t list = 0; list < entries.size(); ++list) entries[list] = file.read_entry(list);
  MetaPage next{file.meta(), {}};
  next.meta.format_version = format_version;
  next.meta.stripes = stripes;
  next.meta.leaves = leaves;
  LiveFile pages(index);
  write_stripes(pages, entries, next);
  change_meta(index, [&](MetaPage& page) { page = next; });
  // The profile of format 1 ends sooner.
  FileImage changed = mounted_file();
  auto& profile = contents_of<BlobPage>(changed[next.meta.profile].data());
  profile.size = stored_profile_bytes(next.meta);
  profile.checksum = profile.checksum_at(0);
  return changed;
}

// Frees some of the index's slots.
FileImage vacuumed(const FileImage& image) {
  remove_rows(IndexFile(mount(image)), nullptr,
              [](RowId id) { return id % 7 == 0 && id < kRows / 2; });
  return mounted_file();
}

}  // namespace

std::vector<float> vector_of(RowId id) {
  std::mt19937 random(id);
  std::vector<float> vector(kDimensions);
  for (float& component : vector) component = static_cast<float>(random() % 2001) / 1000 - 1;
  return vector;
}

std::vector<FileImage> make_specimens() {
  constexpr uint32_t kTwoLeaves = DirectoryPage::kCapacity + 2;
  std::vector<FileImage> specimens = {
      make_specimen(1, Metric::kEuclidean, {}),
      make_specimen(2, Metric::kEuclidean, {3, 2, 4, 8, 0, 1}),
      make_specimen(3, Metric::kInnerProduct, {2, 4, 2}),
      make_specimen(4, Metric::kCosine, {2, 2, 4, 4, 1}),
      // Format 1 can have more stripes than a new index does.
      with_directory(make_specimen(5, Metric::kEuclidean, {20, 2, 4}), 1, 17, 0),
      with_directory(make_specimen(6, Metric::kEuclidean, {3, 2, 4}), 2, 2, 1),
      with_directory(make_specimen(7, Metric::kEuclidean, {kTwoLeaves, 2, 4}), 2, 1, 2)};
  for (FileImage& specimen : specimens) specimen = vacuumed(specimen);
  return specimens;
}

}  // namespace gpuivfpq::fuzz
