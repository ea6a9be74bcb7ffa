/* A QEMU plugin that counts the control-flow edges taken during one function.
 *
 * Its arguments are begin=ADDRESS,end=ADDRESS (the function) and back=ADDRESS (where it returns to).
 * For a part with flash, each field of `struct part` is an argument too.
 * It writes trace.txt, in decimal:
 *     call ADDRESS                            the function calls this one; the lines that follow belong to the call
 *     edge BLOCK INSTRUCTIONS NEXT COUNT      NEXT is 0 for the function's own return
 *     split INSTRUCTION COUNT                 extra bus accesses, for unaligned addresses
 *     stalls CODE DATA                        the cycles spent waiting for the flash
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "flash.h"

/* Distributions rarely ship QEMU's plugin header. */
enum { NO_REGISTERS = 0, READS_AND_WRITES = 3 };
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t, void (*)(uint64_t, void *));
void qemu_plugin_register_vcpu_tb_exec_cb(void *, void (*)(unsigned, void *), int, void *);
void qemu_plugin_register_vcpu_mem_cb(void *, void (*)(unsigned, uint32_t, uint64_t, void *), int, int, void *);
uint64_t qemu_plugin_tb_vaddr(const void *);
size_t qemu_plugin_tb_n_insns(const void *);
void *qemu_plugin_tb_get_insn(const void *, size_t);
uint64_t qemu_plugin_insn_vaddr(const void *);
size_t qemu_plugin_insn_size(const void *);
unsigned qemu_plugin_mem_size_shift(uint32_t);
_Bool qemu_plugin_mem_is_store(uint32_t);

int qemu_plugin_version = PLUGIN_API_VERSION;

struct edge {
    struct edge *next;
    uint32_t target;
    unsigned long long count;
};

struct instruction {
    uint32_t address, end;
    unsigned long long extra_accesses;
};

struct block {
    struct block *next_counted;
    struct edge *edges; /* those taken since the last call */
    uint32_t address;
    size_t length;
    struct instruction instructions[];
};

static uint32_t begin, end, back;
static FILE *trace;
static struct flash flash;    /* of no bytes on a bare core */
static struct block *counted; /* the blocks that have edges */
static struct block *running; /* NULL outside the function */

static void *allocate(size_t bytes)
{
    void *const memory = calloc(1, bytes);
    if (!memory) abort();
    return memory;
}

static void write_counts(void)
{
    fprintf(trace, "stalls %llu %llu\n", flash.code_stalls, flash.data_stalls);
    flash.code_stalls = flash.data_stalls = 0;
    for (; counted; counted = counted->next_counted) {
        for (struct edge *edge; (edge = counted->edges); free(edge)) {
            fprintf(trace, "edge %u %zu %u %llu\n", counted->address, counted->length, edge->target, edge->count);
            counted->edges = edge->next;
        }
        for (struct instruction *each = counted->instructions; each < counted->instructions + counted->length; each++) {
            if (each->extra_accesses) fprintf(trace, "split %u %llu\n", each->address, each->extra_accesses);
            each->extra_accesses = 0;
        }
    }
}

static void count_edge(struct block *from, uint32_t target)
{
    struct edge *edge = from->edges;
    if (!edge) {
        from->next_counted = counted;
        counted = from;
    }
    while (edge && edge->target != target) edge = edge->next;
    if (!edge) {
        edge = allocate(sizeof *edge);
        *edge = (struct edge){from->edges, target, 0};
        from->edges = edge;
    }
    edge->count++;
}

static int in_function(const struct block *block) { return begin <= block->address && block->address < end; }

static void on_block(unsigned cpu, void *data)
{
    struct block *const block = data;
    (void)cpu;
    if (!running) {
        running = block->address == begin ? block : NULL;
        if (running && flash.part.flash_bytes) reset_flash(&flash);
    } else if (block->address == back) {
        count_edge(running, 0);
        write_counts();
        fflush(trace);
        running = NULL;
    } else {
        if (in_function(running) && !in_function(block)) {
            write_counts();
            fprintf(trace, "call %u\n", block->address);
        }
        count_edge(running, block->address);
        running = block;
    }
    if (!running || !flash.part.flash_bytes) return;
    for (size_t i = 0; i < block->length; i++) {
        follow_fetch(&flash, block->instructions[i].address, block->instructions[i].end);
    }
}

static void on_memory(unsigned cpu, uint32_t access, uint64_t address, void *data)
{
    struct instruction *const instruction = data;
    (void)cpu;
    if (!running) return;
    const unsigned bytes = 1u << qemu_plugin_mem_size_shift(access);
    if (flash.part.flash_bytes && !qemu_plugin_mem_is_store(access)) {
        follow_load(&flash, instruction->address, instruction->end, (uint32_t)address, bytes);
    }
    /* A 32-bit bus splits an unaligned access into aligned bytes and halfwords. */
    if (address % 4 && (bytes == 2 || bytes == 4)) instruction->extra_accesses += (bytes == 4) + address % 2;
}

static void on_translation(uint64_t id, void *translation)
{
    const size_t length = qemu_plugin_tb_n_insns(translation);
    struct block *const block = allocate(sizeof *block + length * sizeof *block->instructions);
    (void)id;
    block->address = (uint32_t)qemu_plugin_tb_vaddr(translation);
    block->length = length;
    qemu_plugin_register_vcpu_tb_exec_cb(translation, on_block, NO_REGISTERS, block);
    for (size_t i = 0; i < length; i++) {
        void *const each = qemu_plugin_tb_get_insn(translation, i);
        block->instructions[i].address = (uint32_t)qemu_plugin_insn_vaddr(each);
        block->instructions[i].end = block->instructions[i].address + (uint32_t)qemu_plugin_insn_size(each);
        qemu_plugin_register_vcpu_mem_cb(each, on_memory, NO_REGISTERS, READS_AND_WRITES, &block->instructions[i]);
    }
}

static uint32_t argument(int count, char **arguments, const char *prefix)
{
    const size_t length = strlen(prefix);
    for (int i = 0; i < count; i++) {
        if (strncmp(arguments[i], prefix, length) == 0) return (uint32_t)strtoul(arguments[i] + length, NULL, 10);
    }
    return 0;
}

int qemu_plugin_install(uint64_t id, const void *about_qemu, int count, char **arguments)
{
    (void)about_qemu;
    begin = argument(count, arguments, "begin=");
    end = argument(count, arguments, "end=");
    back = argument(count, arguments, "back=");
    flash.part = (struct part){
        .flash_start = argument(count, arguments, "flash_start="),
        .flash_bytes = argument(count, arguments, "flash_bytes="),
        .read_bytes = argument(count, arguments, "read_bytes="),
        .wait_states = argument(count, arguments, "wait_states="),
        .line_bytes = argument(count, arguments, "line_bytes="),
        .code_lines = argument(count, arguments, "code_lines="),
        .data_lines = argument(count, arguments, "data_lines="),
        .ways = argument(count, arguments, "ways="),
        .prefetches_code = argument(count, arguments, "prefetches_code="),
        .switch_cycles = argument(count, arguments, "switch_cycles="),
    };
    trace = fopen("trace.txt", "w");
    if (!trace) return -1;
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    return 0;
}
