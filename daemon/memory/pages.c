#include "memory/pages.h"
#include "proc/pagemap.h"
#include <perfrec/clock.h>
#include <perfrec/file.h>

#define BLOCK_PAGES (1U << (FOLIO_ORDERS - 1))
#define STAY_NS (200 * NS_PER_MS)
/* Both only refine the answer, so further ones are passed over. */
#define LEFT_MAX 16384U
#define WRITES_MAX 65536U

struct block {
        uint64_t faulted[BLOCK_PAGES / 64];
        uint64_t resident[BLOCK_PAGES / 64]; /* as was seen after the page's last fault */
};

static bool bit_is_set(const uint64_t *bits, uint64_t page)
{
        return bits[page % BLOCK_PAGES / 64] >> page % 64 & 1;
}

static void bit_assign(uint64_t *bits, uint64_t page, bool value)
{
        uint64_t *word = &bits[page % BLOCK_PAGES / 64];

        *word = (*word & ~(UINT64_C(1) << page % 64)) | (uint64_t)value << page % 64;
}

static uint64_t page_of(uint64_t address)
{
        return address >> __builtin_ctz((unsigned)getpagesize());
}

void pages_done(struct pages *pages)
{
        u64map_done_free(&pages->blocks);
        u64map_done_free(&pages->samples);
        array_done(&pages->left);
        array_done(&pages->writes);
}

size_t pages_held_bytes(const struct pages *pages)
{
        return (pages->blocks.capacity + pages->samples.capacity) * sizeof(struct u64map_slot) +
               pages->blocks.count * sizeof(struct block) +
               (pages->samples.count + pages->left.capacity + pages->writes.capacity) * sizeof(struct page_sample);
}

/* The page is known to have been there until this time at most. */
static void drop_page(struct pages *pages, struct block *block, uint64_t page, uint64_t until_ns)
{
        _cleanup_free_ struct page_sample *sample =
                bit_is_set(block->faulted, page) ? u64map_pointer(u64map_remove(&pages->samples, page)) : NULL;

        if (sample && bit_is_set(block->resident, page) && pages->left.count < LEFT_MAX &&
            MIN(until_ns, pages->read_ns) >= sample->time_ns + STAY_NS)
                (void)array_append(&pages->left, *sample);
        bit_assign(block->faulted, page, false);
        bit_assign(block->resident, page, false);
}

void pages_forget(struct pages *pages, const struct access *fault)
{
        uint64_t page = page_of(fault->address);
        struct block *block = u64map_get_pointer(&pages->blocks, page / BLOCK_PAGES);

        if (block)
                drop_page(pages, block, page, fault->time_ns);
}

void pages_add(struct pages *pages, const struct access *access)
{
        uint64_t page = page_of(access->address);
        const struct page_sample sample = { .address = access->address,
                                            .time_ns = access->time_ns,
                                            .tag = access->tag };
        struct block *block = access->kind == ACCESS_FAULT
                                      ? u64map_ensure(&pages->blocks, page / BLOCK_PAGES, sizeof(*block))
                                      : u64map_get_pointer(&pages->blocks, page / BLOCK_PAGES);
        if (!block)
                return;

        if (access->kind == ACCESS_FAULT) {
                drop_page(pages, block, page, access->time_ns);
                bit_assign(block->faulted, page, true);
        } else if (access->kind == ACCESS_SAMPLE && bit_is_set(block->faulted, page)) {
                struct page_sample *kept = u64map_ensure(&pages->samples, page, sizeof(*kept));
                if (kept)
                        *kept = sample;
        } else if (access->kind == ACCESS_WRITE && pages->writes.count < WRITES_MAX) {
                (void)array_append(&pages->writes, sample);
        }
}

/* The zero page that a read maps is present too. It looks like a page that is shared since a fork, so a page counts
 * from when it is first seen to be the process's own. Returns whether the block has a fault left. */
static bool update_block(struct pages *pages, struct block *block, uint64_t first_page, const uint64_t *entries)
{
        bool has_fault = false;

        for (uint32_t i = 0; i < BLOCK_PAGES; i++) {
                if (!(entries[i] & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED)))
                        drop_page(pages, block, first_page + i, TIME_NEVER);
                else if (entries[i] & (PAGEMAP_EXCLUSIVE | PAGEMAP_FILE_OR_SHARED | PAGEMAP_SWAPPED))
                        bit_assign(block->resident, i, true);
                has_fault |= bit_is_set(block->faulted, i);
        }
        return has_fault;
}

int pages_read(struct pages *pages, int pagemap_fd, uint64_t now_ns)
{
        ARRAY(uint64_t) emptied = { 0 };
        uint64_t entries[BLOCK_PAGES];
        int r = 0;

        U64MAP_FOREACH(slot, &pages->blocks) {
                /* The file ends early once the process is gone, but also at an address that none can map. */
                if (file_pread_all(pagemap_fd, entries, sizeof(entries), slot->key * sizeof(entries)) < 0) {
                        if (file_pread_all(pagemap_fd, entries, sizeof(*entries), 0) < 0)
                                break;
                        memset(entries, 0, sizeof(entries));
                }
                if (!update_block(pages, u64map_pointer(slot->value), slot->key * BLOCK_PAGES, entries))
                        (void)array_append(&emptied, slot->key);
        }
        ARRAY_FOREACH(key, &emptied)
                free(u64map_pointer(u64map_remove(&pages->blocks, *key)));
        array_done(&emptied);

        if (file_pread_all(pagemap_fd, entries, sizeof(*entries), 0) < 0)
                r = -ESRCH;
        else
                pages->read_ns = now_ns;
        return r;
}

/* One fault can map a huge page, a large folio or a part of a file: an aligned range that is all resident, and has
 * no other fault. */
static uint32_t folio_order(const struct block *block, uint32_t page)
{
        uint32_t order = 0;

        for (; order + 1 < FOLIO_ORDERS; order++) {
                uint32_t buddy = (page >> order ^ 1) << order;

                for (uint32_t i = buddy; i < buddy + (1U << order); i++)
                        if (!bit_is_set(block->resident, i) || bit_is_set(block->faulted, i))
                                return order;
        }
        return order;
}

int pages_list(const struct pages *pages, bool with_unconfirmed, uint64_t n_faults[static FOLIO_ORDERS],
               struct page_samples *samples)
{
        U64MAP_FOREACH(slot, &pages->blocks) {
                const struct block *block = u64map_pointer(slot->value);

                for (uint32_t i = 0; i < BLOCK_PAGES; i++) {
                        if (!bit_is_set(block->faulted, i) || !(with_unconfirmed || bit_is_set(block->resident, i)))
                                continue;

                        struct page_sample *sample =
                                u64map_get_pointer(&pages->samples, slot->key * BLOCK_PAGES + i);
                        uint32_t order = folio_order(block, i);
                        n_faults[order]++;
                        if (!sample)
                                continue;
                        sample->order = order;
                        sample->is_unconfirmed = !bit_is_set(block->resident, i);
                        if (array_append(samples, *sample) < 0)
                                return -ENOMEM;
                }
        }
        return 0;
}
