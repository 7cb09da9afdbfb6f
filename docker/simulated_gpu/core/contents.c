/* What device memory holds, given that no kernel runs.
 *
 * Small copies are real, because engines read their own indices back. But torch reuses memory
 * without telling the device, so the output of a kernel would read as whatever was copied there
 * before: a temperature of 1.0 would come back as token 1065353216. Therefore a copy is forgotten
 * as soon as a kernel is handed a pointer into it, and all that kernels compute reads as zeros. */
#include <stdlib.h>
#include <string.h>

#include "memory.h"

/* These bound the host's memory, whatever the size of the model. The oldest copies go first. */
#define MAX_COPY (4 * MIB)
#define MAX_KEPT (64 * MIB)
#define MAX_EXTENTS 4096

/* A span of device memory that is not all zeros. */
typedef struct {
    char *start, *end;
    const char *origin; /* where its copy began, before later ones overwrote part of that */
    uint64_t age;
    Producer produce; /* set if its contents have yet to come */
    void *state;
} Extent;

static Extent extents[MAX_EXTENTS + 2]; /* sorted by address; a write may first split another */
static size_t extent_count, kept;

static size_t first_ending_after(const char *address) {
    size_t low = 0, high = extent_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (extents[middle].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void insert(Extent extent) {
    size_t i = first_ending_after(extent.start);
    memmove(&extents[i + 1], &extents[i], (extent_count++ - i) * sizeof *extents);
    extents[i] = extent;
    kept += (size_t)(extent.end - extent.start);
}

static Extent take(size_t i) {
    Extent extent = extents[i];
    memmove(&extents[i], &extents[i + 1], (--extent_count - i) * sizeof *extents);
    kept -= (size_t)(extent.end - extent.start);
    return extent;
}

static void forget(size_t i) {
    Extent extent = take(i);
    free(extent.state);
    sim_store_write(extent.start, NULL, (size_t)(extent.end - extent.start));
}

static void stay_within_limits(void) {
    while (extent_count >= MAX_EXTENTS || kept > MAX_KEPT) {
        size_t oldest = 0;
        for (size_t i = 1; i < extent_count; i++)
            if (extents[i].age < extents[oldest].age) oldest = i;
        forget(oldest);
    }
}

/* Cut a span out of the extents. A promise that it overlaps is dropped whole. */
static void cut_out(char *start, char *end) {
    size_t i;
    while ((i = first_ending_after(start)) < extent_count && extents[i].start < end) {
        Extent old = take(i);
        free(old.state);
        if (old.produce) continue;
        if (old.start < start) insert((Extent){old.start, start, old.origin, .age = old.age});
        if (old.end > end) insert((Extent){end, old.end, old.origin, .age = old.age});
    }
    stay_within_limits();
}

static void keep(char *start, size_t size, Producer produce, void *state) {
    static uint64_t clock;
    cut_out(start, start + size);
    insert((Extent){start, start + size, start, ++clock, produce, state});
    stay_within_limits();
}

void sim_stop_tracking(void *address, size_t size) { cut_out(address, (char *)address + size); }

void sim_clear(void *address, size_t size) {
    if (!size) return;
    if (!sim_is_on_device(address)) {
        memset(address, 0, size);
        return;
    }
    cut_out(address, (char *)address + size);
    sim_store_write(address, NULL, size);
}

static void write_device(char *address, const void *bytes, size_t size) {
    if (size > MAX_COPY || sim_is_all_zeros(bytes, size)) {
        sim_clear(address, size);
        return;
    }
    keep(address, size, NULL, NULL);
    sim_store_write(address, bytes, size);
}

void sim_promise(void *address, size_t size, Producer produce, void *state) {
    sim_clear(address, size);
    keep(address, size, produce, state);
}

static Status wait_for_promises(const char *start, const char *end) {
    size_t i = first_ending_after(start);
    while (i < extent_count && extents[i].start < end) {
        if (!extents[i].produce) {
            i++;
            continue;
        }
        Extent promise = take(i);
        size_t size = (size_t)(promise.end - promise.start);
        void *bytes = sim_new(size);
        Status status = promise.produce(promise.state, bytes);
        if (!status) write_device(promise.start, bytes, size);
        free(bytes);
        free(promise.state);
        TRY(status);
        i = first_ending_after(start); /* other threads ran during the wait */
    }
    return OK;
}

/* A span that starts in device memory must stay in its allocation, or in adjacent mappings. */
Status sim_check_span(const void *address, size_t size) {
    if (!size) return OK;
    if (!address) return INVALID_VALUE;
    if (!sim_is_on_device(address)) return OK;
    const Range *range = sim_range_at(address);
    while ((size_t)(range->start + range->size - (const char *)address) < size) {
        if (range->kind != MAPPED_MEMORY) return INVALID_VALUE;
        range = sim_range_at(range->start + range->size);
        if (!range || range->kind != MAPPED_MEMORY) return INVALID_VALUE;
    }
    return OK;
}

Status sim_copy(void *to, const void *from, size_t size) {
    if (!size) return OK;
    if (!sim_is_on_device(from)) {
        if (sim_is_on_device(to))
            write_device(to, from, size);
        else
            memmove(to, from, size);
        return OK;
    }
    TRY(wait_for_promises(from, (const char *)from + size));
    if (!sim_is_on_device(to)) {
        sim_store_read(from, to, size);
    } else if (size > MAX_COPY) {
        sim_clear(to, size);
    } else {
        void *bytes = sim_new(size);
        sim_store_read(from, bytes, size);
        write_device(to, bytes, size);
        free(bytes);
    }
    return OK;
}

void sim_fill(void *to, uint32_t value, size_t width, size_t count) {
    size_t size = width * count;
    bool is_on_device = sim_is_on_device(to);
    if (!value || (is_on_device && size > MAX_COPY)) {
        sim_clear(to, size);
        return;
    }
    char *bytes = is_on_device ? sim_new(size) : to;
    for (size_t i = 0; i < size; i++) bytes[i] = (char)(value >> 8 * (i % width));
    if (is_on_device) {
        write_device(to, bytes, size);
        free(bytes);
    }
}

/* Later copies may have cut one into several extents, which all have its age. */
static void forget_copy(uint64_t age) {
    for (size_t i = extent_count; i-- > 0;)
        if (extents[i].age == age) forget(i);
}

void sim_hand_to_kernel(const void *address) {
    size_t i;
    while ((i = first_ending_after(address)) < extent_count &&
           extents[i].origin <= (const char *)address)
        forget_copy(extents[i].age);
}
