/* Follows a core's fetches and loads through the caches of its flash, and counts the cycles that it waits.
 * The flash is addressed in reads: the aligned pieces that it delivers at once. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* The fields after the first two are those of a Flash in edgegen/targets/flashes.py. */
struct part {
    uint32_t flash_start, flash_bytes;
    uint32_t read_bytes, wait_states, line_bytes, code_lines, data_lines, ways, prefetches_code, switch_cycles;
};

struct line {
    uint32_t number;
    uint32_t filled; /* a bit for each of the line's reads that has been made */
};

/* Each set lists its lines from the most recently used to the least. */
struct cache {
    uint32_t sets, ways;
    struct line *lines;
};

struct flash {
    struct part part;
    struct cache code, data;
    uint32_t executing;  /* the read that instructions are being taken from */
    uint32_t executed;   /* how many have been taken from it */
    uint32_t after_load; /* the address of the instruction that follows the last load */
    int loaded_from_flash;
    unsigned long long code_stalls, data_stalls;
};

static struct cache empty_cache(uint32_t lines, uint32_t ways)
{
    const struct cache cache = {ways ? lines / ways : 1, ways ? ways : lines, calloc(lines, sizeof(struct line))};
    if (!cache.lines) abort();
    return cache;
}

/* Empties the caches, as other work between two runs would. */
static void reset_flash(struct flash *flash)
{
    const struct part part = flash->part;
    if (flash->data.lines != flash->code.lines) free(flash->data.lines);
    free(flash->code.lines);
    *flash = (struct flash){.part = part, .code = empty_cache(part.code_lines, part.ways)};
    flash->data = part.data_lines ? empty_cache(part.data_lines, part.ways) : flash->code;
}

/* Whether the cache had the read. It has it afterwards. */
static int look_up(const struct part *part, struct cache *cache, uint32_t read)
{
    const uint32_t reads_a_line = part->line_bytes / part->read_bytes;
    const uint32_t number = read / reads_a_line, bit = 1u << read % reads_a_line;
    struct line *const set = &cache->lines[number % cache->sets * cache->ways];
    uint32_t way = 0;
    while (way + 1 < cache->ways && set[way].number != number) way++;
    const uint32_t filled = set[way].number == number ? set[way].filled : 0;
    memmove(set + 1, set, way * sizeof *set);
    set[0] = (struct line){number, filled | bit};
    return (filled & bit) != 0;
}

static int is_in_flash(const struct part *part, uint32_t address)
{
    return address - part->flash_start < part->flash_bytes;
}

/* The instruction from `start` to `end` loads `bytes` from `address`. */
static void follow_load(struct flash *flash, uint32_t start, uint32_t end, uint32_t address, uint32_t bytes)
{
    const struct part *const part = &flash->part;
    const int from_flash = is_in_flash(part, address);
    if (start == flash->after_load && from_flash != flash->loaded_from_flash) flash->data_stalls += part->switch_cycles;
    flash->after_load = end;
    flash->loaded_from_flash = from_flash;
    if (!from_flash) return;
    for (uint32_t read = address / part->read_bytes; read * part->read_bytes < address + bytes; read++) {
        if (!look_up(part, &flash->data, read)) flash->data_stalls += part->wait_states;
    }
}

/* A prefetcher starts on the next read while this one executes, which hides a cycle for each later instruction. */
static void follow_fetch(struct flash *flash, uint32_t start, uint32_t end)
{
    const struct part *const part = &flash->part;
    if (!is_in_flash(part, start)) return;
    for (uint32_t read = start / part->read_bytes; read * part->read_bytes < end; read++) {
        if (read == flash->executing) continue;
        if (!look_up(part, &flash->code, read)) {
            const int was_prefetched = part->prefetches_code && read == flash->executing + 1 && flash->executed;
            const uint32_t hidden = was_prefetched ? flash->executed - 1 : 0;
            if (hidden < part->wait_states) flash->code_stalls += part->wait_states - hidden;
        }
        flash->executing = read;
        flash->executed = 0;
    }
    flash->executed++;
}
