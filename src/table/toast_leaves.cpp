#include "table/toast_leaves.h"

extern "C" {
#include <access/nbtree.h>
}

namespace gpuivfpq::pg {
namespace {

// A page of the tree. Leaves are at level 0.
struct TreePage {
  BlockNumber block;
  uint32 level;
};

TreePage read_root(Relation index) {
  const Buffer buffer = _bt_getbuf(index, BTREE_METAPAGE, BT_READ);
  const BTMetaPageData* meta = BTPageGetMeta(BufferGetPage(buffer));
  const TreePage root{meta->btm_fastroot, meta->btm_fastlevel};
  _bt_relbuf(index, buffer);
  return root;
}

IndexTuple item_at(Page page, OffsetNumber offset) {
  return reinterpret_cast<IndexTuple>(PageGetItem(page, PageGetItemId(page, offset)));
}

// Returns the last child whose key does not exceed the value. An inner page's first item has no
// key, and stands for all that is lower than the second.
BlockNumber child_for(Relation index, Page page, Oid value) {
  OffsetNumber low = P_FIRSTDATAKEY(BTPageGetOpaque(page));
  OffsetNumber high = PageGetMaxOffsetNumber(page);
  while (low < high) {
    const OffsetNumber middle = (low + high + 1) / 2;
    bool null = false;
    const Datum key = index_getattr(item_at(page, middle), 1, RelationGetDescr(index), &null);
    if (DatumGetObjectId(key) <= value) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return BTreeTupleGetDownLink(item_at(page, low));
}

// Returns P_NONE if VACUUM has removed a page on the way.
BlockNumber find_leaf(Relation index, TreePage at, Oid value) {
  for (; at.level > 0 && at.block != P_NONE; --at.level) {
    const Buffer buffer = _bt_getbuf(index, at.block, BT_READ);
    Page page = BufferGetPage(buffer);
    const BTPageOpaqueData* trailer = BTPageGetOpaque(page);
    const bool usable = !P_IGNORE(trailer) && trailer->btpo_level == at.level;
    at.block = usable ? child_for(index, page, value) : P_NONE;
    _bt_relbuf(index, buffer);
  }
  return at.block;
}

}  // namespace

void prefetch_toast_leaves(Relation index, std::span<const varatt_external> values,
                           BlockPrefetcher& leaves) {
  const TreePage root = read_root(index);
  for (const varatt_external& value : values) {
    const BlockNumber leaf = find_leaf(index, root, value.va_valueid);
    if (leaf != P_NONE) leaves.prefetch(index, leaf);
  }
}

}  // namespace gpuivfpq::pg
